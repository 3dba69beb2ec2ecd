"""OTLP bodies and files to spans."""

import base64
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.files import json_values, read_text
from spanjudge.evaluation.spans import Span

_STATUS: dict[object, Literal["OK", "ERROR", "UNSET"]] = {
    1: "OK",
    2: "ERROR",
    "STATUS_CODE_OK": "OK",
    "STATUS_CODE_ERROR": "ERROR",
}
_OPENING = re.compile(rb'[\[\s]*\{\s*"resource(Spans|_spans)"\s*:')


def holds_spans(path: str | Path) -> bool:
    """Whether a file is OTLP-JSON, judged by its first bytes."""
    try:
        with open(path, "rb") as file:
            return bool(_OPENING.match(file.read(4096).removeprefix(b"\xef\xbb\xbf")))
    except OSError:
        return False


def read_spans(path: str | Path) -> list[Span]:
    """The spans of an OTLP-JSON file: one document, or one a line as the Collector writes."""
    spans: list[Span] = []
    for line, value in json_values(read_text(path)):
        with _malformed(f"{path}, line {line}"):
            if isinstance(value, InputError):
                raise value
            spans += _json_spans(value)
    return spans


def decode_json(body: bytes) -> list[Span]:
    """The spans of an OTLP/HTTP request in JSON."""
    with _malformed("The body"):
        return list(_json_spans(json.loads(body)))


def decode_protobuf(body: bytes) -> list[Span]:
    """The spans of an OTLP/HTTP request in protobuf."""
    with _malformed("The body"):
        # TracesData is the export request on the wire, and its module does not import gRPC.
        return list(_proto_spans(TracesData.FromString(body)))


@contextmanager
def _malformed(where: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where} is not OTLP trace data: {error} is missing.") from error
    except (AttributeError, TypeError, OverflowError) as error:
        raise InputError(f"{where} is not OTLP trace data: a field has the wrong type.") from error
    except RecursionError as error:
        raise InputError(f"{where} is not OTLP trace data: it is nested too deeply.") from error
    except (ValueError, DecodeError) as error:
        raise InputError(f"{where} is not OTLP trace data: {error}") from error


def _proto_spans(data: TracesData) -> Iterator[Span]:
    for batch in data.resource_spans:
        resource = _proto_attributes(batch.resource.attributes)
        for scope in batch.scope_spans:
            for span in scope.spans:
                yield Span(
                    trace_id=_hex(span.trace_id, 16),
                    span_id=_hex(span.span_id, 8),
                    parent_id=_parent(span.parent_span_id),
                    name=span.name,
                    start=span.start_time_unix_nano / 1e9,
                    end=span.end_time_unix_nano / 1e9,
                    status=_STATUS.get(span.status.code, "UNSET"),
                    attributes=_proto_attributes(span.attributes),
                    resource=resource,
                    events=[
                        {"name": event.name, "attributes": _proto_attributes(event.attributes)}
                        for event in span.events
                    ],
                    dropped_attributes=span.dropped_attributes_count,
                )


def _proto_attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _proto_value(pair.value) for pair in pairs}


def _proto_value(value: AnyValue) -> Any:
    match field := value.WhichOneof("value"):
        case "double_value":
            return _finite(value.double_value)
        case "array_value":
            return [_proto_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _proto_attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return getattr(value, field) if field else None


def _json_spans(document: Any) -> Iterator[Span]:
    if document and "resource_spans" in document:
        raise ValueError("its field names must be in camelCase, as in 'resourceSpans'.")
    # An empty request is valid, but another kind of document should not pass as one.
    for batch in document["resourceSpans"] if document != {} else ():
        resource = _json_attributes((batch.get("resource") or {}).get("attributes"))
        for scope in batch.get("scopeSpans") or ():
            for span in scope.get("spans") or ():
                yield Span(
                    trace_id=_hex(_json_id(span["traceId"]), 16),
                    span_id=_hex(_json_id(span["spanId"]), 8),
                    parent_id=_parent(_json_id(span.get("parentSpanId") or "")),
                    name=str(span.get("name", "")),
                    start=int(span.get("startTimeUnixNano", 0)) / 1e9,
                    end=int(span.get("endTimeUnixNano", 0)) / 1e9,
                    status=_STATUS.get((span.get("status") or {}).get("code"), "UNSET"),
                    attributes=_json_attributes(span.get("attributes")),
                    resource=resource,
                    events=[
                        {
                            "name": str(event.get("name", "")),
                            "attributes": _json_attributes(event.get("attributes")),
                        }
                        for event in span.get("events") or ()
                    ],
                    dropped_attributes=int(span.get("droppedAttributesCount") or 0),
                )


def _json_attributes(pairs: Any) -> dict[str, Any]:
    return {str(pair["key"]): _json_value(pair.get("value") or {}) for pair in pairs or ()}


def _json_value(value: Any) -> Any:
    for field, content in value.items():
        match None if content is None else field:
            case "stringValue" | "bytesValue":
                return str(content)
            case "doubleValue":
                return _finite(float(content))
            case "intValue":
                return int(content)
            case "boolValue":
                return bool(content)
            case "arrayValue":
                return [_json_value(item) for item in content.get("values") or ()]
            case "kvlistValue":
                return _json_attributes(content.get("values"))
    return None


def _json_id(text: str) -> bytes:
    # OTLP prescribes hex, and protobuf's own JSON writer gives base64. Their lengths differ.
    if len(text) in (12, 24):
        return base64.b64decode(text, altchars=b"-_")
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise ValueError("an id is neither hexadecimal nor base64.") from None


def _hex(identifier: bytes, size: int) -> str:
    if len(identifier) != size:
        raise ValueError(f"an id has {len(identifier)} bytes where {size} are required.")
    return identifier.hex()


def _parent(identifier: bytes) -> str | None:
    return _hex(identifier, 8) if any(identifier) else None


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None

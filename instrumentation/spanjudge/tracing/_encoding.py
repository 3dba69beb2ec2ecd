"""Finished spans as OTLP request bodies."""

from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Status

from spanjudge.tracing._backends import Backend


class _Copy(ReadableSpan):
    """One backend's version of a span. The app's other exporters keep the original."""

    def __init__(self, span: ReadableSpan, resource: Resource, backend: Backend) -> None:
        super().__init__(
            _valid(span.name),
            span.context,
            span.parent,
            resource,
            backend.adapt(_valid_values(backend._attributes_of(span))),
            [Event(_valid(e.name), _valid_values(e.attributes), e.timestamp) for e in span.events],
            span.links,
            span.kind,
            status=Status(span.status.status_code, _valid(span.status.description)),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )
        self._original = span

    @property
    def dropped_attributes(self) -> int:
        return self._original.dropped_attributes


def encode(spans: Sequence[tuple[ReadableSpan, Resource]], backend: Backend) -> bytes:
    copies = [_Copy(span, resource, backend) for span, resource in spans]
    body: bytes = encode_spans(copies).SerializeToString()
    return body


def halves(body: bytes) -> list[tuple[bytes, int]]:
    """Two bodies that share the spans of one, each with its count."""
    parts = []
    for is_first in (True, False):
        message = ExportTraceServiceRequest.FromString(body)
        scopes = [scope for group in message.resource_spans for scope in group.scope_spans]
        before_cut = sum(len(scope.spans) for scope in scopes) // 2
        for scope in scopes:
            cut = min(before_cut, len(scope.spans))
            before_cut -= cut
            del scope.spans[slice(cut, None) if is_first else slice(cut)]
        kept = [g for g in message.resource_spans if any(s.spans for s in g.scope_spans)]
        half = ExportTraceServiceRequest(resource_spans=kept).SerializeToString()
        parts.append((half, sum(len(scope.spans) for scope in scopes)))
    return parts


def _valid_values(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: _valid(value) for key, value in (attributes or {}).items()}


def _valid(value: Any) -> Any:
    # Protobuf refuses a string with half a surrogate pair, as text cut from a PDF can have.
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()
    return value

import base64
import json
import re

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.spans import Span
from spanjudge.otlp.decode import decode_json, decode_protobuf, holds_spans, read_spans


def pairs(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def request(spell=bytes.hex, **changes):
    span = {
        "traceId": spell(b"\xab" * 16),
        "spanId": spell(b"\xfe" * 8),
        "parentSpanId": spell(bytes(8)),
        "name": "ask",
        "startTimeUnixNano": "1500000000",
        "endTimeUnixNano": 2000000000,
        "status": {"code": 2},
        "droppedAttributesCount": 3,
        "events": [{"name": "exception", "attributes": pairs(fatal={"boolValue": False})}],
        "attributes": pairs(
            empty={"stringValue": ""},
            count={"intValue": "7"},
            nan={"doubleValue": "NaN"},
            raw={"bytesValue": "AAE="},
            unset={},
            tree={
                "arrayValue": {
                    "values": [{"kvlistValue": {"values": pairs(a={"doubleValue": 0.5})}}]
                }
            },
        ),
    }
    resource = {"attributes": pairs(app={"stringValue": "café"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span | changes]}]}]}


MESSAGE = ParseDict(
    request(lambda raw: base64.b64encode(raw).decode()), ExportTraceServiceRequest()
)
SPAN = Span(
    *("ab" * 16, "fe" * 8, None, "ask", 1.5, 2.0, "ERROR"),
    {"empty": "", "count": 7, "nan": None, "raw": "AAE=", "unset": None, "tree": [{"a": 0.5}]},
    resource={"app": "café"},
    events=[{"name": "exception", "attributes": {"fatal": False}}],
    dropped_attributes=3,
)


def test_every_spelling_gives_the_same_span():
    assert decode_protobuf(MESSAGE.SerializeToString()) == [SPAN]
    for document in (request(), request(lambda raw: raw.hex().upper()), MessageToDict(MESSAGE)):
        assert decode_json(json.dumps(document).encode()) == [SPAN]
    assert decode_json(b"{}") == decode_protobuf(b"") == []


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (json.dumps(request(), indent=2), 1),
        (json.dumps(request(), indent=0), 1),
        ("\ufeff" + f"{json.dumps(request())}\r\n\r\n" * 2, 2),
        (json.dumps([request()] * 2), 2),
    ],
    ids=["document", "no indent", "lines", "list"],
)
def test_files(tmp_path, text, count):
    path = tmp_path / "spans.json"
    path.write_bytes(text.encode())
    assert holds_spans(path)
    assert read_spans(path) == [SPAN] * count


def test_other_files(tmp_path):
    path = tmp_path / "turns.jsonl"
    assert not holds_spans(path)
    path.write_text('{"question": "What is \\"resourceSpans\\": for?"}')
    assert not holds_spans(path)
    with pytest.raises(InputError, match=r"turns.jsonl, line 1 .*'resourceSpans' is missing"):
        read_spans(path)
    path.write_text(f"{json.dumps(request())}\n{json.dumps(request())[:90]}")
    with pytest.raises(InputError, match=r"line 2 .*invalid JSON"):
        read_spans(path)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (json.dumps(request(spanId="abcd")), "2 bytes where 8"),
        (json.dumps(request(traceId="z" * 32)), "neither hexadecimal"),
        (json.dumps(request(attributes=[3])), "wrong type"),
        ('{"resource_spans": []}', "camelCase"),
        ("[" * 100_000, "nested too deeply"),
        ("null", "wrong type"),
    ],
    ids=lambda value: value[-20:],
)
def test_malformed_json(body, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        decode_json(body.encode())


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data())
def test_a_damaged_body_is_refused_or_gives_plain_values(data):
    bodies = {
        decode_json: json.dumps(request()).encode(),
        decode_protobuf: MESSAGE.SerializeToString(),
    }
    for decode, body in bodies.items():
        cut = data.draw(st.integers(0, len(body)))
        try:
            spans = decode(body[:cut] + data.draw(st.binary(max_size=2)) + body[cut + 1 :])
        except InputError:
            continue
        assert json.dumps([span.attributes for span in spans], allow_nan=False)

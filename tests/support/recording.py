"""Records real spans, and hands them over as each source would."""

import json
from dataclasses import replace

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from spanjudge.evaluation import Turn
from spanjudge.evaluation.extraction import extract_turns
from spanjudge.otlp.decode import decode_protobuf


class Recorder:
    def __init__(self, **limits):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(span_limits=SpanLimits(**limits), shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("app")

    def spans(self):
        return decode_protobuf(encode_spans(self.exporter.get_finished_spans()).SerializeToString())

    def found(self, mapping=None):
        return from_every_source(self.spans(), mapping)

    def turn(self, mapping=None):
        (turn,) = self.found(mapping)
        assert isinstance(turn, Turn), turn
        return turn

    def skip(self, mapping=None):
        (skipped,) = self.found(mapping)
        return skipped.code


def from_every_source(spans, mapping=None):
    """What the spans give, which must not depend on their order or on a trip through Phoenix."""
    found = extract_turns(spans, mapping)
    via_phoenix = extract_turns([as_from_phoenix(span) for span in spans[::-1] + spans], mapping)
    assert sorted(map(_essence, via_phoenix)) == sorted(map(_essence, found))
    return found


def said(turn):
    return turn.question, [context.text for context in turn.contexts], turn.answer


def as_from_phoenix(span):
    """No resource or dropped count, expanded metadata, renumbered lists and a default kind."""
    attributes = {"openinference.span.kind": "UNKNOWN"}
    indexes = {}
    for key, value in span.attributes.items():
        parts = key.split(".")
        if len(parts) > 3 and parts[2].isdigit():
            seen = indexes.setdefault((parts[0], parts[1]), {})
            parts[2] = str(seen.setdefault(parts[2], len(seen)))
        if key.endswith(("metadata", "prompt_template.variables")) and _is_json(value):
            value = json.loads(value)
        attributes |= _flat(".".join(parts), value)
    return replace(span, attributes=attributes, resource={}, dropped_attributes=0)


def _is_json(value):
    try:
        return isinstance(json.loads(value), dict)
    except (ValueError, TypeError):
        return False


def _flat(name, value):
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {} if value is None else {name: value}
    return {k: v for key, item in value.items() for k, v in _flat(f"{name}.{key}", item).items()}


def _essence(item):
    if not isinstance(item, Turn):
        return repr(item)
    seen = [(context.seen, context.span_id, context.position) for context in item.contexts]
    return repr((item.id, said(item), seen, item.history, item.query, item.origin.span_id))

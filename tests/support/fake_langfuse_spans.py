"""How the fake Langfuse turns OTLP spans into observations, after the server's documented rules."""

import json
import re
from datetime import UTC, datetime

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

PROJECT_ID = "fake-project"
_KEPT_KINDS = ("CHAIN", "RETRIEVER", "EMBEDDING", "AGENT", "TOOL", "GUARDRAIL", "EVALUATOR")
_MODELS = ("langfuse.observation.model.name", "gen_ai.request.model", "llm.model_name")
# The first pair of which either half is there wins, and all of them leave the metadata.
_PAIRS = (
    ("langfuse.observation.input", "langfuse.observation.output"),
    ("input.value", "output.value"),
    ("llm.input_messages", "llm.output_messages"),
    ("gen_ai.input.messages", "gen_ai.output.messages"),
)
_OWN_METADATA = re.compile(r"langfuse\.(?:observation|trace)\.metadata\.(.+)")


def observations(body):
    return [
        _observation(span, _values(group.resource.attributes), scope.scope.name)
        for group in TracesData.FromString(body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def stamp(seconds):
    """Langfuse keeps milliseconds."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _observation(span, resource, scope):
    attributes = _values(span.attributes)

    def first(*names, also=None):
        found = (source.get(name) for source in (attributes, also or {}) for name in names)
        return next(filter(None, found), None)

    pairs = [[_gathered(attributes, name) for name in pair] for pair in _PAIRS]
    given, returned = next((pair for pair in pairs if pair != [None, None]), (None, None))
    tags = first("langfuse.trace.tags", "tag.tags") or []
    tokens = {"input": "prompt", "output": "completion", "total": "total"}
    usage = {name: attributes.get(f"llm.token_count.{key}") for name, key in tokens.items()}
    names = ("langfuse.environment", "deployment.environment.name", "deployment.environment")
    environment = (first(*names, also=resource) or "").lower()[:40].removeprefix("langfuse")
    return {
        "id": span.span_id.hex(),
        "traceId": span.trace_id.hex(),
        "projectId": PROJECT_ID,
        "parentObservationId": span.parent_span_id.hex() or None,
        "startTime": stamp(span.start_time_unix_nano / 1e9),
        "endTime": stamp(span.end_time_unix_nano / 1e9),
        "type": _type(attributes, first(*_MODELS)),
        "name": span.name,
        "isRootObservation": not span.parent_span_id
        or bool(first("langfuse.internal.is_app_root")),
        "level": first("langfuse.observation.level")
        or ("ERROR" if span.status.code == 2 else "DEFAULT"),
        "version": first("langfuse.version") or resource.get("service.version"),
        "release": first("langfuse.release", also=resource),
        "environment": environment if re.fullmatch("[a-z0-9_-]+", environment) else "default",
        "userId": first("langfuse.user.id", "user.id"),
        "sessionId": first("langfuse.session.id", "session.id"),
        "tags": json.loads(tags) if isinstance(tags, str) else tags,
        "input": given,
        "output": returned,
        "model": first(*_MODELS),
        "usageDetails": json.loads(first("langfuse.observation.usage_details") or "null")
        or {name: count for name, count in usage.items() if count is not None},
        "metadata": _metadata(attributes, resource, scope),
    }


def _type(attributes, model):
    kind = attributes.get("openinference.span.kind")
    if declared := attributes.get("langfuse.observation.type"):
        return declared.upper()
    if kind in _KEPT_KINDS:
        return kind
    return "GENERATION" if kind == "LLM" or model else "SPAN"


def _gathered(attributes, name):
    """One attribute, or the list of messages that is spread on keys under its name."""
    messages = {}
    for key, value in attributes.items():
        if key.startswith(f"{name}."):
            *path, leaf = key.removeprefix(f"{name}.").split(".")
            branch = messages
            for part in path:
                branch = branch.setdefault(part, {})
            branch[leaf] = value
    listed = [messages[index] for index in sorted(messages, key=int)]
    return attributes.get(name, json.dumps(listed) if listed else None)


def _metadata(attributes, resource, scope):
    found = {f"resourceAttributes.{key}": value for key, value in resource.items()}
    found["scope.name"] = scope
    consumed = tuple(name for pair in _PAIRS for name in pair)
    for key, value in attributes.items():
        if own := _OWN_METADATA.fullmatch(key):
            found[own[1]] = json.loads(value) if scope == "langfuse-sdk" else value
        elif scope != "langfuse-sdk" and not key.startswith(consumed):
            found[f"attributes.{key}"] = value
    return {key: each if isinstance(each, str) else json.dumps(each) for key, each in found.items()}


def _values(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(each) for each in value.array_value.values]
    return getattr(value, kind) if kind else None


def with_cut_metadata(row, expanded):
    whole = expanded.split(",")
    metadata = {key: text if key in whole else text[:200] for key, text in row["metadata"].items()}
    return row | {"metadata": metadata}

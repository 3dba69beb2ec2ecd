"""Take text out of a finished span before any exporter, ours or the app's, sees it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from openinference.instrumentation import (
    REDACTED_VALUE,
    TraceConfig,
    get_current_trace_config,
    suppress_tracing,
)
from openinference.instrumentation import config as openinference_config
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import get_value
from opentelemetry.sdk.trace import Event, Span
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import Link, Status

from spanjudge.tracing import _keys as keys
from spanjudge.tracing._log import warn

Redact = Callable[[str, str], str]

_SWITCHES = [field.name for field in fields(TraceConfig) if field.name.startswith("hide_")]
# Without these a trace cannot be read at all, and they hold nothing that a user wrote.
_STRUCTURE = (
    keys.KIND,
    keys.MODEL,
    keys.VERSION,
    keys.ENVIRONMENT,
    keys.FEEDBACK_TRACE,
    ".mime_type",
    ".message.role",
    ".message_content.type",
    "gen_ai.operation.name",
)
# OpenInference's switches know only its own attributes. The same text also lives in these.
_INPUT_MESSAGES = (
    keys.HISTORY,
    "gen_ai.input.messages",
    "gen_ai.system_instructions",
    "gen_ai.prompt",
    "llm.prompt_template.variables",
)
_OTHER_INPUTS = (keys.FEEDBACK_COMMENT, "gen_ai.retrieval.query", "gen_ai.tool.call.arguments")
_OUTPUT_MESSAGES = ("gen_ai.output.messages", "gen_ai.completion")
_DOCUMENTS = ("gen_ai.retrieval.documents", keys.RERANK_INPUT, keys.RERANK_OUTPUT)


def hides_anything(config: TraceConfig) -> bool:
    return any(getattr(config, switch) for switch in _SWITCHES)


def switches_in_scope(default: TraceConfig) -> TraceConfig:
    """`default`, or a stricter copy inside OpenInference's `using_trace_config`."""
    # This runs for every span, and looking first is several times cheaper than asking.
    key = getattr(openinference_config, "_HIDDEN_FIELDS_KEY", None)
    return default if key and not get_value(key) else get_current_trace_config(default)


def scrub(span: Span, config: TraceConfig | None, redact: Redact | None, *, name: bool) -> None:
    """Rewrite `span` in place. If that fails, the span is left with no text at all."""
    attributes, events, links, status = span.attributes or {}, span.events, span.links, span.status
    dropped = span.dropped_attributes
    span._attributes = BoundedAttributes()
    kept_events: BoundedList[Event] = BoundedList(None)
    kept_links: BoundedList[Link] = BoundedList(None)
    span._events, span._links = kept_events, kept_links
    span._status = Status(status.status_code)

    hidden = _also_hidden(config, attributes.get(keys.KIND)) if config else ()

    def clean(values: Mapping[str, Any] | None) -> dict[str, Any]:
        kept = {}
        for key, value in (values or {}).items():
            if config and (value := config.mask(key, value, externalize=False)) is None:
                continue
            kept[key] = REDACTED_VALUE if key.startswith(hidden) else rewrite(key, value)
        return kept

    def rewrite(key: str, value: Any) -> Any:
        return _walk(redact, key, value) if redact and not key.endswith(_STRUCTURE) else value

    # A hook that calls a model would otherwise make spans that call the hook.
    with suppress_tracing():
        if name:
            span._name = rewrite("span.name", span.name)
        span._attributes = BoundedAttributes(attributes=clean(attributes))
        span._attributes.dropped = dropped
        for event in events:
            # Older GenAI instrumentors put whole messages in events.
            if not (hidden and event.name.startswith("gen_ai.")):
                kept_events.append(Event(event.name, clean(event.attributes), event.timestamp))
        for link in links:
            kept_links.append(Link(link.context, clean(link.attributes)))
        span._status = Status(status.status_code, rewrite("status.message", status.description))


def _also_hidden(config: TraceConfig, kind: object) -> tuple[str, ...]:
    hidden: list[str] = []
    if config.hide_inputs:
        hidden += _OTHER_INPUTS
    if config.hide_inputs or config.hide_input_messages or config.hide_input_text:
        hidden += [*_INPUT_MESSAGES, *([keys.INPUT] if kind == "LLM" else [])]
    if config.hide_outputs:
        hidden.append("gen_ai.tool.call.result")
    if config.hide_outputs or config.hide_output_messages or config.hide_output_text:
        hidden += [*_OUTPUT_MESSAGES, *([keys.OUTPUT] if kind == "LLM" else [])]
    if config.hide_outputs or config.hide_retrieval_documents:
        hidden += [*_DOCUMENTS, *([keys.OUTPUT] if kind in ("RETRIEVER", "RERANKER") else [])]
    return tuple(hidden)


def _walk(redact: Redact, key: str, value: Any, in_json: bool = False) -> Any:
    if in_json and type(value) in (int, float):
        # A card or phone number is no less private for being written without quotes.
        cleaned = _text(redact, key, str(value))
        return value if cleaned == str(value) else cleaned
    if isinstance(value, str):
        return _text(redact, key, value)
    if isinstance(value, bytes):
        return REDACTED_VALUE
    if isinstance(value, Mapping):
        return {_text(redact, key, k): _walk(redact, key, v, in_json) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_walk(redact, key, item, in_json) for item in value]
    return value


def _text(redact: Redact, key: str, text: str) -> str:
    if text == REDACTED_VALUE:
        return text
    try:
        # In JSON, escapes would hide text from the hook, and the hook could break the escapes.
        if (parsed := _json(text)) is not None:
            cleaned = _walk(redact, key, parsed, in_json=True)
            return text if cleaned == parsed else json.dumps(cleaned, ensure_ascii=False)
        result = redact(key, text)
        if not isinstance(result, str):
            raise TypeError
    except Exception as error:
        # Only the type is logged: the message may quote the very text to be hidden.
        warn("the redact hook failed, so the whole value was hidden", type(error).__name__)
        return REDACTED_VALUE
    return result


def _json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object) if text.startswith(("{", "[")) else None
    except ValueError:
        return None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("the hook would never see the first value of a repeated key")
    return found

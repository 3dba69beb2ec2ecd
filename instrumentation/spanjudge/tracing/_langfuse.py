"""Langfuse's copy of a span.

Langfuse shows `input.value` and `output.value`. Lists of documents it files under metadata, where
it cuts each text, and lists of messages it drops when either of the two values is there.
"""

import json
from collections.abc import Mapping
from typing import Any

from openinference.instrumentation import REDACTED_VALUE
from opentelemetry.sdk.trace import ReadableSpan

from spanjudge.tracing import _keys as keys

_NOTES = "spanjudge.span"
_DOCUMENTS = {"RETRIEVER": keys.RETRIEVED, "RERANKER": keys.RERANK_OUTPUT}
_WRAPPERS = {"document", "message", "message_content", "tool_call"}
_MOST_EVENTS = 20


def adapt(attributes: dict[str, Any]) -> dict[str, Any]:
    kind = attributes.get(keys.KIND)
    if kind == "RERANKER":
        attributes.setdefault("langfuse.observation.type", "retriever")
        if keys.RERANK_QUERY in attributes:
            attributes.setdefault(keys.INPUT, attributes[keys.RERANK_QUERY])
    if kind in _DOCUMENTS:
        _move(attributes, _DOCUMENTS[kind], keys.OUTPUT)
    elif kind == "LLM":
        _move(attributes, keys.INPUT_MESSAGES, keys.INPUT)
        _move(attributes, keys.OUTPUT_MESSAGES, keys.OUTPUT)
    return attributes


def documents_as_output(attributes: Mapping[str, Any]) -> dict[str, str]:
    """What to add to a span that Langfuse's own exporter sends, and that has no output."""
    prefix = _DOCUMENTS.get(attributes.get(keys.KIND, ""))
    listed = prefix and keys.OUTPUT not in attributes and _gather(attributes, prefix)
    return {keys.OUTPUT: _json(listed)} if listed else {}


def notes(span: ReadableSpan) -> dict[str, str]:
    """What Langfuse has no field for, and the worker needs in order to tell a damaged trace."""
    events = [
        {
            "name": e.name,
            "attributes": {"exception.type": (e.attributes or {}).get("exception.type")},
        }
        for e in span.events[-_MOST_EVENTS:]
    ]
    unset = span.status.is_unset and (span.attributes or {}).get(keys.KIND) == "LLM"
    found = {"unset": unset, "dropped": span.dropped_attributes, "events": events}
    return {_NOTES: json.dumps(found, default=str)} if any(found.values()) else {}


def _move(attributes: dict[str, Any], prefix: str, target: str) -> None:
    if attributes.get(target) == REDACTED_VALUE or not (listed := _gather(attributes, prefix)):
        return
    for key in [key for key in attributes if key.startswith(f"{prefix}.")]:
        del attributes[key]
    attributes[target] = _json(listed)
    attributes[target.replace("value", "mime_type")] = "application/json"


def _gather(attributes: Mapping[str, Any], prefix: str) -> Any:
    """The list that is spread on dotted keys, in the shape of OpenAI's messages."""
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            parts = key[len(prefix) + 1 :].split(".")
            *path, leaf = [part for part in parts[:-1] if part not in _WRAPPERS] + parts[-1:]
            branch = tree
            for part in path:
                if not isinstance(branch.get(part), dict):
                    branch[part] = {}
                branch = branch[part]
            branch[leaf] = value
    return _with_lists(tree)


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if all(key.isdecimal() for key in value):
        return [_with_lists(value[key]) for key in sorted(value, key=int)]
    if "contents" in value and not value.get("content"):
        value["content"] = value.pop("contents")
    return {key: _with_lists(inner) for key, inner in value.items()}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)

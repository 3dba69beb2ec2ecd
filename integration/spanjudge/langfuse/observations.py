"""An observation as the span that it was made from, as far as Langfuse has kept it."""

import json
from typing import TYPE_CHECKING, Any

from spanjudge.evaluation.extraction.attributes import parsed
from spanjudge.evaluation.spans import Span
from spanjudge.store.inbox import MARKED_ROOT

if TYPE_CHECKING:
    from langfuse.api import ObservationV2

_KIND = "openinference.span.kind"
_NOTES = "spanjudge.span"
"""What tracing knows of a span and Langfuse has no field for: status, events, lost attributes."""
_DOCUMENT_LISTS = ("retrieval.documents", "reranker.output_documents", "gen_ai.retrieval.documents")
_CUT_AT = 200
_TEXTS = {
    *(_NOTES, "spanjudge.history", "spanjudge.feedback.comment", "llm.invocation_parameters"),
    *("reranker.query", "gen_ai.retrieval.query.text", "gen_ai.retrieval.documents"),
    *(f"retrieval.documents.{n}.document.content" for n in range(40)),
    *(f"reranker.output_documents.{n}.document.content" for n in range(12)),
}
EXPANDED = ",".join(["attributes", *sorted(f"attributes.{name}" for name in _TEXTS)])
"""The metadata that we ask for whole. Each key must be named, and a URL holds only so many."""

# Langfuse keeps every value of the metadata as text.
_SCALARS = {"true": True, "false": False, "0": 0, "1": 1}
_FLAGS = ("spanjudge.abandoned", "spanjudge.documents_unrecorded", "spanjudge.feedback.value")
_TOKENS = {"input": "prompt", "output": "completion", "total": "total"}


def as_span(row: "ObservationV2") -> Span:
    metadata = dict(row.metadata or {})
    attributes = _section(metadata, "attributes")
    resource = _section(metadata, "resourceAttributes")
    _section(metadata, "scope")
    has_cut_documents = _drop_cut_values(attributes)
    notes = parsed(attributes.pop(_NOTES, None))
    notes = notes if isinstance(notes, dict) else {}
    for flag in attributes.keys() & _FLAGS:
        attributes[flag] = _SCALARS.get(str(attributes[flag]).lower())
    fields = {f"metadata.{key}": value for key, value in metadata.items()} | _fields(row)
    attributes |= {key: value for key, value in fields.items() if value not in (None, "", [])}
    if not any(key.startswith(_DOCUMENT_LISTS) for key in attributes):
        if row.type == "RETRIEVER" and isinstance(listed := parsed(row.output), list):
            attributes["retrieval.documents"] = listed
        elif has_cut_documents and not row.output:
            attributes["spanjudge.documents_unrecorded"] = True
    start = row.start_time.timestamp()
    return Span(
        trace_id=row.trace_id or "",
        span_id=row.id,
        parent_id=row.parent_observation_id or None,
        name=row.name or "",
        start=start,
        end=row.end_time.timestamp() if row.end_time else start,
        status="ERROR" if row.level == "ERROR" else "UNSET" if notes.get("unset") else "OK",
        attributes=attributes,
        # Never empty: extraction takes that for Phoenix, and guesses at lost attributes.
        resource=resource | {"langfuse.project.id": row.project_id},
        events=notes.get("events", []),
        dropped_attributes=notes.get("dropped", 0),
    )


def _fields(row: "ObservationV2") -> dict[str, Any]:
    usage = row.usage_details or {}
    # A plain span with neither is a web request or the like, and no step of the answer.
    is_step = row.type != "SPAN" or row.input or row.output
    return {
        "langfuse.observation.type": row.type.lower() if is_step else None,
        "input.value": _text(row.input),
        "output.value": _text(row.output),
        "session.id": row.session_id,
        "user.id": row.user_id,
        "tag.tags": row.tags,
        "llm.model_name": row.model,
        "service.version": row.version or row.release,
        "deployment.environment.name": None if row.environment == "default" else row.environment,
        MARKED_ROOT: True if row.is_root_observation and row.parent_observation_id else None,
    } | {f"llm.token_count.{ours}": usage.get(theirs) for theirs, ours in _TOKENS.items()}


def _section(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """Take out what stands under `name`, which servers return as one object or as dotted keys."""
    whole = parsed(metadata.pop(name, None))
    dotted = [key for key in metadata if key.startswith(f"{name}.")]
    found = {key.removeprefix(f"{name}."): metadata.pop(key) for key in dotted}
    return (whole if isinstance(whole, dict) else {}) | found


def _drop_cut_values(attributes: dict[str, Any]) -> bool:
    """A cut text must never be judged. Returns whether a list of documents went with one."""
    cut = [
        key
        for key, value in attributes.items()
        if isinstance(value, str) and len(value) == _CUT_AT and key not in _TEXTS
    ]
    lists = tuple(
        name
        for name in _DOCUMENT_LISTS
        if any(key.startswith(name) and key.endswith(".content") for key in cut)
    )
    for key in {*cut, *(key for key in attributes if key.startswith(lists))}:
        del attributes[key]
    return bool(lists)


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)

"""Signs that a trace does not hold what the app really did."""

import re
from collections.abc import Iterable
from typing import Any

from ..metrics import REDACTED
from .attributes import first, nested, parsed
from .matching import Sighting, letters
from .requests import Request
from .skips import Skip
from .steps import KIND, Kind, Step

_DEFAULT_LIMIT = 128
_CANCELLED = ("GeneratorExit", "CancelledError")
_EXPANDED = re.compile(r"(^|\.)(metadata|llm\.prompt_template\.variables|json_schema)\..*")
_FINISH_REASONS = ("llm.finish_reason", "gen_ai.response.finish_reasons")


def check_spans(request: Request, generation: Step | None) -> None:
    """Skip a request that was cut short, failed, or lost attributes that the turn rests on."""
    ending = [step for step in (request.root, generation) if step]
    if generation is None:
        ending += request.calls[-1:]
    # An app may stop reading a stream of documents on purpose, once it has enough.
    answering = (step for step in request.steps if not step.retrieves)
    if any(step.attributes.get("spanjudge.abandoned") is True for step in answering):
        raise Skip("abandoned_stream")
    if any(map(_is_abandoned, ending)):
        raise Skip("abandoned_stream")
    if any(step.failed for step in ending):
        raise Skip("request_failed")
    if any(map(_lost_attributes, ending + request.outermost)):
        raise Skip("dropped_attributes")
    if any(step.attributes.get("spanjudge.documents_unrecorded") for step in request.outermost):
        raise Skip("no_document_text")


def check_redaction(values: Iterable[Any]) -> None:
    if any(isinstance(value, str) and REDACTED in value for value in values):
        raise Skip("redacted")


def check_lengths(request: Request, texts: Iterable[str]) -> None:
    """Skip if one of the texts is as long as a JSON value that a length limit has broken."""
    lengths = {len(text) for text in texts}
    for step in request.steps:
        for key, value in step.attributes.items():
            if (
                isinstance(value, str)
                and len(value) in lengths
                and _should_be_json(step, key)
                and value.startswith(("{", "["))
                and parsed(value) is value
                and _is_longest(value, step)
            ):
                raise Skip("truncated_text")


def check_prompt_end(request: Request, sightings: Iterable[Sighting], texts: list[str]) -> None:
    """Skip if a message stops in the middle of a document, at a length that looks like a limit."""
    for seen in sightings:
        text = texts[seen.message]
        is_round = len(text) % 100 == 0 or len(text) % 128 == 0 or len(text) % 1024 == 1023
        if is_round and len(seen.text) < len(seen.document.text):
            tail = letters(text[-40:])
            is_longest = all(_is_longest(text, step) for step in request.steps)
            if is_longest and tail and tail in letters(seen.document.text):
                raise Skip("truncated_text")


def _lost_attributes(step: Step) -> bool:
    if step.span.dropped_attributes or step.span.resource:
        return step.span.dropped_attributes > 0
    # Phoenix returns neither the resource nor the dropped count, and renumbers what survived.
    has_kind = step.attributes.get(KIND, "UNKNOWN") != "UNKNOWN"
    lists_documents = "retrieval.documents.1.document.content" in step.attributes
    if lists_documents and not has_kind and step.question is None:
        return True
    if len(step.attributes) < _DEFAULT_LIMIT // 2:
        return False
    names = {_EXPANDED.sub(r"\1\2", key) for key in step.attributes if key != KIND}
    count = len(names) + has_kind
    if step.kind is Kind.LLM:
        return count == _DEFAULT_LIMIT or (not has_kind and abs(count - _DEFAULT_LIMIT) < 3)
    # An empty metadata object leaves no key behind when Phoenix expands it.
    vanished = sum(not document.metadata for document in step.documents)
    if not step.retrieves or not count - 2 <= _DEFAULT_LIMIT <= count + vanished:
        return False
    shapes = [(bool(each.id), bool(each.text)) for each in step.documents]
    is_ragged = len(set(shapes[:2])) > 1 or len(set(shapes[-2:])) > 1
    return not has_kind or step.question is None or is_ragged


def _is_abandoned(step: Step) -> bool:
    if any(str(error.get("exception.type")).endswith(_CANCELLED) for error in step.exceptions):
        return True
    if step.kind is not Kind.LLM or step.span.status != "UNSET":
        return False
    # OpenInference sets a stream's status and finish reason only when it reaches the end.
    parameters = nested(step.attributes, "llm.invocation_parameters")
    is_stream = isinstance(parameters, dict) and parameters.get("stream") is True
    is_stream |= any(event.get("name") == "First Token Stream Event" for event in step.span.events)
    return is_stream and first(step.attributes, *_FINISH_REASONS) is None


def _should_be_json(step: Step, key: str) -> bool:
    mime_type = step.attributes.get(key.removesuffix("value") + "mime_type")
    return mime_type == "application/json" or key.startswith(("gen_ai.input", "gen_ai.system_"))


def _is_longest(value: str, step: Step) -> bool:
    others = (other for other in step.attributes.values() if isinstance(other, str))
    return all(len(other) <= len(value) for other in others)

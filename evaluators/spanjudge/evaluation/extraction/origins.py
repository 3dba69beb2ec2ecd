"""Where a turn came from: its spans, session, user, version and tags."""

from datetime import UTC, datetime
from typing import Any

from ..files import json_safe
from ..spans import USER_KEYS, Span
from ..turn import Origin
from .attributes import first, items, label, nested
from .steps import Step

_LONGEST_ATTRIBUTE = 200
# Attributes that hold what was said. They must not outlive the turn's text in a filter column.
_CONTENT = (
    *("input.", "output.", "retrieval.", "reranker.", "embedding.", "spanjudge.history"),
    *("llm.input_messages", "llm.output_messages", "llm.prompt", "llm.choices", "llm.tools"),
    *("gen_ai.input", "gen_ai.output", "gen_ai.prompt", "gen_ai.completion", "gen_ai.retrieval"),
    *("gen_ai.system_instructions", "gen_ai.tool"),
    *("langfuse.observation.input", "langfuse.observation.output"),
)
_ENVIRONMENTS = ("langfuse.environment", "deployment.environment.name", "deployment.environment")
_MODELS = (
    *("llm.model_name", "gen_ai.response.model", "gen_ai.request.model"),
    "langfuse.observation.model.name",
)
_LAST_SECOND = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def describe(
    top: Step, generation: Step | None, steps: list[Step], spans: dict[str, Span]
) -> tuple[Origin, tuple[str, ...]]:
    """The origin and the tags. A value may be on the top span, above it, or below it."""
    lineage = {top.span.span_id: top.span}
    span = top.span
    while span.parent_id in spans and span.parent_id not in lineage:
        span = lineage[span.parent_id] = spans[span.parent_id]
    writer = generation or top
    sources = [span.attributes for span in lineage.values()] + [step.attributes for step in steps]
    known: dict[str, Any] = {}
    for source in [top.span.resource, *reversed(sources)]:
        known |= source
    origin = Origin(
        trace_id=top.span.trace_id,
        span_id=top.span.span_id,
        answer_span_id=writer.span.span_id,
        time=datetime.fromtimestamp(
            top.span.start if 0 < top.span.start < _LAST_SECOND else 0, UTC
        ),
        session=label(first(known, "session.id", "gen_ai.conversation.id")),
        user=label(first(known, *USER_KEYS)),
        environment=label(first(known, *_ENVIRONMENTS)),
        app_version=label(first(known, "service.version", "langfuse.version", "langfuse.release")),
        model=label(first(writer.attributes, *_MODELS)),
        attributes=_short_attributes(top),
    )
    tags = (
        label(tag) for tag in items(nested(known, "tag.tags") or known.get("langfuse.trace.tags"))
    )
    return origin, tuple(dict.fromkeys(filter(None, tags)))


def _short_attributes(top: Step) -> dict[str, Any]:
    attributes = top.span.resource | top.attributes
    # Spread as Phoenix returns it, so that a filter means the same for every source.
    pending = [("metadata", nested(attributes, "metadata"))] if "metadata" in attributes else []
    for name, value in pending:
        if isinstance(value, dict):
            attributes.pop(name, None)
            pending += [(f"{name}.{key}", item) for key, item in value.items()]
        else:
            attributes[name] = value
    mapped = tuple(filter(None, (top.mapping.question, top.mapping.answer, top.mapping.documents)))
    return {
        key: value
        for key, value in json_safe(
            {key: value for key, value in attributes.items() if not key.startswith(_CONTENT)}
        ).items()
        if len(str(value)) <= _LONGEST_ATTRIBUTE
        and not any(
            f"{path}.".startswith(f"{key}.") or key.startswith(f"{path}.") for path in mapped
        )
    }

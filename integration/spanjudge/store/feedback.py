"""Users' thumbs up and down, which reach the worker as spans of their own."""

import re
import time
from collections.abc import Collection, Sequence

from sqlalchemy import Connection, insert, select

from spanjudge.evaluation.spans import Span
from spanjudge.evaluation.turn import storable

from .database import upsert
from .schema import deliveries, feedback, traces

FEEDBACK = "user_feedback"
"""Its name in every backend. Importing labels knows our own copies by it."""

_TRACE_ID = "spanjudge.feedback.trace_id"
_VALUE = "spanjudge.feedback.value"
_COMMENT = "spanjudge.feedback.comment"


def is_feedback(span: Span) -> bool:
    target = span.attributes.get(_TRACE_ID)
    return (
        isinstance(target, str)
        and re.fullmatch("[0-9a-f]{32}", target) is not None
        and span.attributes.get(_VALUE) in (0, 1)
    )


def add(
    connection: Connection, project: str, spans: Sequence[Span], sinks: Sequence[str]
) -> list[str]:
    """Store each once and order its delivery. Returns the traces that got a thumbs down."""

    rated = traces.c.trace_id.in_({span.attributes[_TRACE_ID] for span in spans})
    erased = set(connection.scalars(select(traces.c.trace_id).where(rated, traces.c.erased)))

    def text(span: Span, key: str, limit: int) -> str | None:
        if key not in span.attributes or span.attributes[_TRACE_ID] in erased:
            return None
        return storable(str(span.attributes[key]))[:limit]

    added = connection.execute(
        upsert(connection, feedback)
        .on_conflict_do_nothing()
        .returning(feedback.c.id, feedback.c.trace_id, feedback.c.positive),
        [
            {
                "span_id": span.span_id,
                "trace_id": span.attributes[_TRACE_ID],
                "project": project,
                "time": span.start,
                "positive": bool(span.attributes[_VALUE]),
                "user_id": text(span, "user.id", 500),
                "comment": text(span, _COMMENT, 100_000),
                "text_since": time.time() if _COMMENT in span.attributes else None,
            }
            for span in spans
        ],
    ).all()
    if orders := [{"sink": sink, "feedback_id": row.id} for row in added for sink in sinks]:
        connection.execute(insert(deliveries).values(project=project, due_at=time.time()), orders)
    return [row.trace_id for row in added if not row.positive]


def disliked(connection: Connection, trace_ids: Collection[str]) -> list[str]:
    chosen = select(feedback.c.trace_id).where(feedback.c.trace_id.in_(trace_ids))
    return list(connection.scalars(chosen.where(~feedback.c.positive)))

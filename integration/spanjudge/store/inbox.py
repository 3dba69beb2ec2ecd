"""Spans, kept by trace until the trace is complete and a little longer."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, case, delete, func, select, update

from spanjudge.evaluation.spans import USER_KEYS, Span
from spanjudge.evaluation.turn import storable

from .database import upsert
from .schema import spans, traces

PAGE = 200
MARKED_ROOT = "langfuse.internal.is_app_root"
"""On a span whose parent Langfuse's SDK does not export."""


@dataclass(frozen=True)
class Trace:
    trace_id: str
    project: str
    last_span_at: float
    purged: bool
    spans: list[Span]


def by_trace(received: Iterable[Span]) -> dict[str, list[Span]]:
    groups = defaultdict(list)
    for span in received:
        groups[span.trace_id].append(span)
    return groups


def has_root(spans: Sequence[Span]) -> bool:
    """Whether the span that ends last is here. In a service, its parent is in another process."""
    ids = {span.span_id for span in spans}
    parents = {span.parent_id for span in spans}
    marked = any(span.attributes.get(MARKED_ROOT) for span in spans)
    return (
        marked
        or None in parents
        or any(
            span.parent_id not in ids
            and span.span_id in parents
            and span.attributes.get("openinference.span.kind", "UNKNOWN") == "UNKNOWN"
            and any(key.startswith(("http.", "rpc.", "messaging.")) for key in span.attributes)
            for span in spans
        )
    )


def register(
    connection: Connection, project: str, groups: dict[str, list[Span]], keeps_spans: bool = True
) -> set[str]:
    """Note these traces as seen and lock their rows. Returns those that were never erased."""
    if not groups:
        return set()
    statement = upsert(connection, traces)
    user = func.coalesce(traces.c.user_id, statement.excluded.user_id)
    rows = connection.execute(
        statement.on_conflict_do_update(
            index_elements=["trace_id"], set_={"user_id": case((~traces.c.erased, user))}
        ).returning(traces.c.trace_id, traces.c.erased),
        [
            {
                "trace_id": trace_id,
                "project": project,
                "time": min(span.start for span in group),
                "last_span_at": time.time(),
                "user_id": _user(group),
                "purged": not keeps_spans,
            }
            # In one order, so that two workers cannot deadlock.
            for trace_id, group in sorted(groups.items())
        ],
    )
    return {row.trace_id for row in rows if not row.erased}


def add_spans(
    connection: Connection, project: str, received: Iterable[Span], settle: float
) -> None:
    """Store spans. A trace that gained one is looked at once it has been quiet for `settle`."""
    groups = by_trace(received)
    rows = [
        {"trace_id": trace_id, "span_id": span.span_id, "data": _encode(span)}
        for trace_id in register(connection, project, groups)
        for span in groups[trace_id]
    ]
    if not rows:
        return
    insert = upsert(connection, spans).on_conflict_do_nothing().returning(spans.c.trace_id)
    now = time.time()
    if grown := set(connection.scalars(insert, rows)):
        connection.execute(
            update(traces)
            .where(traces.c.trace_id == bindparam("grown"))
            .values(last_span_at=now, ready_at=now + settle, spans_until=None),
            [{"grown": trace_id} for trace_id in grown],
        )


def next_ready_at(connection: Connection, projects: Collection[str]) -> float | None:
    ready_at: float | None = connection.scalar(
        select(traces.c.ready_at)
        .where(traces.c.ready_at.is_not(None), traces.c.project.in_(projects))
        .order_by(traces.c.ready_at)
        .limit(1)
    )
    return ready_at


def count_open(connection: Connection, projects: Collection[str], until: float = math.inf) -> int:
    """Leaves out the traces that have gained a span after `until`."""
    # Not IS NOT NULL, for which SQLite would scan the table.
    is_open = (traces.c.ready_at >= 0) & traces.c.project.in_(projects)
    counted = select(func.count()).where(is_open, traces.c.last_span_at <= until)
    return connection.scalar(counted) or 0


def take_ready(connection: Connection, projects: Collection[str], until: float) -> list[Trace]:
    """Lock some quiet traces. The caller settles or defers each in the same transaction."""
    rows = connection.execute(
        select(traces)
        .where(traces.c.ready_at <= time.time(), traces.c.project.in_(projects))
        .where(traces.c.last_span_at <= until)
        .order_by(traces.c.ready_at)
        .limit(PAGE)
        .with_for_update(skip_locked=True)
    ).all()
    stored = connection.scalars(
        select(spans.c.data).where(spans.c.trace_id.in_([row.trace_id for row in rows]))
    )
    groups = by_trace(Span(*json.loads(data)) for data in stored)
    return [
        Trace(r.trace_id, r.project, r.last_span_at, r.purged, groups[r.trace_id]) for r in rows
    ]


def schedule(
    connection: Connection, plans: Sequence[tuple[str, float | None, float | None]]
) -> None:
    """For each trace id, set when to look again and until when to keep its spans."""
    if plans:
        connection.execute(
            update(traces).where(traces.c.trace_id == bindparam("planned")),
            [{"planned": t, "ready_at": ready, "spans_until": until} for t, ready, until in plans],
        )


def purge_spans(connection: Connection) -> int:
    expired = connection.scalars(
        select(traces.c.trace_id)
        .where(traces.c.spans_until < time.time())
        .limit(5 * PAGE)
        .with_for_update(skip_locked=True)
    ).all()
    connection.execute(delete(spans).where(spans.c.trace_id.in_(expired)))
    connection.execute(
        update(traces).where(traces.c.trace_id.in_(expired)).values(spans_until=None, purged=True)
    )
    return len(expired)


def _encode(span: Span) -> str:
    return json.dumps([getattr(span, field) for field in Span.__slots__], separators=(",", ":"))


def _user(group: list[Span]) -> str | None:
    known = [values for span in group for values in (span.attributes, span.resource)]
    users = (values.get(key) for key in USER_KEYS for values in known)
    return next((storable(str(user))[:500] for user in users if user is not None), None)

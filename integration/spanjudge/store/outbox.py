"""What each backend has yet to confirm."""

import time
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from spanjudge.evaluation import Outcome, Score, Skipped
from spanjudge.evaluation.diagnosis import UNASKED_CODES, Cause
from spanjudge.evaluation.metrics import LIVE_METRICS
from spanjudge.evaluation.turn import storable

from .results import outcome_of
from .schema import Lane, deliveries, feedback, jobs, results, turns

_SUPERSEDED = Skipped(
    "Later spans showed that this was not the final answer.", "superseded", not_applicable=True
)
_PAGE = 100
_LEASE_SECONDS = 20
"""After this another worker sends a row again. That is harmless, as writes are idempotent."""


@dataclass(frozen=True)
class Scores:
    """One evaluator's results on one turn."""

    delivery_id: int
    project: str
    trace_id: str
    span_id: str
    documents: Sequence[tuple[int, str, int]]
    """The index of a context, and the span and position at which it stands."""
    evaluator: str
    kind: str
    lane: str
    overwrites: bool
    """False for a backfill, which leaves a score that the backend already has."""
    models: Sequence[str]
    outcomes: Mapping[str, tuple[str, Outcome]]
    """The evaluator's version and the outcome, by metric."""
    cause: str | None

    def name(self, metric: str) -> str:
        # Backends average by name, so hand-picked turns get a name of their own.
        return f"{metric}.{self.evaluator}" + (".flagged" if self.lane == Lane.FLAGGED else "")

    def entries(self, standing: Container[tuple[str, str]]) -> Iterator["Entry"]:
        """What to write, given the span ids and names under which the backend has a verdict."""
        for metric, (version, outcome) in self.outcomes.items():
            if isinstance(outcome, Skipped) and outcome.code in UNASKED_CODES:
                continue
            if not self.overwrites and (self.span_id, self.name(metric)) in standing:
                continue
            metadata: dict[str, Any] = {"evaluator": self.evaluator, "version": version}
            if self.models:
                metadata["models"] = self.models
            if isinstance(outcome, Score):
                label = "pass" if outcome.passed else "fail"
                if outcome.risk is not None:
                    metadata["risk"] = outcome.risk
            elif isinstance(outcome, Skipped):
                label = outcome.code if outcome.not_applicable else "skipped"
            else:
                label = "error"
            yield Entry(self.name(metric), outcome, label, storable(outcome.reason), metadata)
        if self.cause and (self.overwrites or (self.span_id, self.name("cause")) not in standing):
            explanation, metadata = Cause(self.cause).explanation, {"evaluator": self.evaluator}
            yield Entry(self.name("cause"), None, self.cause, explanation, metadata)


@dataclass(frozen=True)
class Entry:
    """One outcome, in the words that every backend shows."""

    name: str
    outcome: Outcome | None
    """None for the cause, which is only a label."""
    label: str
    explanation: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Thumb:
    delivery_id: int
    trace_id: str
    positive: bool
    user: str | None
    comment: str | None
    project: str


@dataclass(frozen=True)
class Rejection:
    reason: str
    missing: bool
    """True when the backend lacks the span, which may still be on its way."""


def is_verdict(name: str, value: object) -> bool:
    """Whether a backend's number or label is one that a backfill leaves standing."""
    return value != Cause.UNCLEAR if name.startswith("cause.") else isinstance(value, int | float)


def take(connection: Connection, sink: str, projects: Collection[str]) -> list[Scores | Thumb]:
    now = time.time()
    ids = connection.scalars(
        select(deliveries.c.id)
        .where(_owed(sink, projects), deliveries.c.due_at <= now)
        .order_by(deliveries.c.due_at)
        .limit(_PAGE)
        .with_for_update(skip_locked=True)
    ).all()
    taken = deliveries.c.id.in_(ids)
    connection.execute(update(deliveries).where(taken).values(due_at=now + _LEASE_SECONDS))
    delivery_id = deliveries.c.id.label("delivery_id")

    outcomes: dict[int, dict[str, tuple[str, Outcome]]] = defaultdict(dict)
    for row in connection.execute(
        select(results).join(deliveries, deliveries.c.job_id == results.c.job_id).where(taken)
    ):
        outcomes[row.job_id][row.metric] = (row.version, outcome_of(row))
    scored = connection.execute(
        select(delivery_id, jobs, turns.c.trace_id, turns.c.span_id, turns.c.documents)
        .select_from(deliveries.join(jobs).join(turns))
        .where(taken)
    )
    items: list[Scores | Thumb] = [
        Scores(
            row.delivery_id,
            row.project,
            row.trace_id,
            row.span_id,
            row.documents,
            row.evaluator,
            row.kind,
            row.lane,
            row.replaces or row.lane != "backfill",
            row.usage["models"],
            outcomes[row.id],
            row.cause,
        )
        for row in scored
    ]
    retractions = select(deliveries).where(taken, deliveries.c.retraction.is_not(None))
    items += [_retracted(row) for row in connection.execute(retractions)]
    thumbs = connection.execute(
        select(delivery_id, feedback).join(feedback).where(taken).order_by(feedback.c.time)
    )
    return items + [
        Thumb(r.delivery_id, r.trace_id, r.positive, r.user_id, r.comment, r.project)
        for r in thumbs
    ]


def retract(connection: Connection, turn_ids: Collection[int], sinks: Sequence[str]) -> None:
    """Order these turns' scores overwritten by a label, before the turns are deleted."""
    place = (turns.c.trace_id, turns.c.span_id, jobs.c.evaluator, jobs.c.kind, jobs.c.lane)
    versions: dict[tuple[Any, ...], dict[str, str]] = defaultdict(dict)
    for metric, version, *where in connection.execute(
        select(results.c.metric, results.c.version, jobs.c.project, *place)
        .select_from(results.join(jobs).join(turns))
        .where(turns.c.id.in_(turn_ids))
    ):
        versions[tuple(where)][metric] = version
    if orders := [
        {"sink": sink, "project": project, "retraction": [*where, by_metric]}
        for (project, *where), by_metric in versions.items()
        for sink in sinks
    ]:
        connection.execute(insert(deliveries).values(due_at=time.time()), orders)


def _retracted(row: Any) -> Scores:
    trace_id, span_id, evaluator, kind, lane, versions = row.retraction
    outcomes = {metric: (version, _SUPERSEDED) for metric, version in versions.items()}
    cause = Cause.UNCLEAR if versions.keys() & set(LIVE_METRICS) else None
    place = (row.project, trace_id, span_id, ())
    return Scores(row.id, *place, evaluator, kind, lane, True, (), outcomes, cause)


def settle(
    connection: Connection, sent: Collection[int], rejected: Mapping[int, Rejection], wait: float
) -> None:
    """Delete what was confirmed. A missing span is tried again for `wait` seconds."""
    now = time.time()
    connection.execute(delete(deliveries).where(deliveries.c.id.in_(set(sent) - set(rejected))))
    for row in connection.execute(select(deliveries).where(deliveries.c.id.in_(rejected))).all():
        since = row.missing_since or now
        waited = now - since
        retry = rejected[row.id].missing and waited < wait
        connection.execute(
            update(deliveries)
            .filter_by(id=row.id)
            .values(
                error=rejected[row.id].reason,
                missing_since=since,
                due_at=now + min(1 + waited / 2, 60) if retry else None,
            )
        )


def put_back(connection: Connection, ids: Collection[int], error: str | None) -> None:
    """The backend is down, which is no fault of these rows."""
    connection.execute(
        update(deliveries).where(deliveries.c.id.in_(ids)).values(due_at=time.time(), error=error)
    )


def next_due_at(connection: Connection, sink: str, projects: Collection[str]) -> float | None:
    due_at: float | None = connection.scalar(
        select(deliveries.c.due_at).where(_owed(sink, projects)).order_by("due_at").limit(1)
    )
    return due_at


def count(connection: Connection, projects: Collection[str]) -> int:
    owed = deliveries.c.project.in_(projects) & deliveries.c.due_at.is_not(None)
    return connection.scalar(select(func.count()).where(owed)) or 0


def newest(connection: Connection) -> int:
    return connection.scalar(select(func.max(deliveries.c.id))) or 0


def count_unsent(
    connection: Connection, sinks: Collection[str], projects: Collection[str], last_id: int
) -> int:
    """Leaves out what is only waiting to look for a missing span again."""
    unsent = deliveries.c.missing_since.is_(None) | (deliveries.c.due_at <= time.time())
    counted = select(func.count()).where(unsent, deliveries.c.id <= last_id)
    return sum(connection.scalar(counted.where(_owed(sink, projects))) or 0 for sink in sinks)


def revive(connection: Connection, projects: Collection[str]) -> None:
    """Try again what was given up, or is waiting for its span."""
    connection.execute(
        update(deliveries)
        .where(deliveries.c.project.in_(projects), deliveries.c.missing_since.is_not(None))
        .values(due_at=time.time(), missing_since=None)
    )


def _owed(sink: str, projects: Collection[str]) -> ColumnElement[bool]:
    return (
        (deliveries.c.sink == sink)
        & deliveries.c.project.in_(projects)
        & deliveries.c.due_at.is_not(None)
    )

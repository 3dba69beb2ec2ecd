"""Live scores on their way to the detectors, and the latest that they have seen."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Table,
    and_,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from spanjudge.evaluation import Failed, Score, Skipped, Turn
from spanjudge.evaluation.metrics import REDACTED
from spanjudge.evaluation.outcomes import REFUSAL
from spanjudge.evaluation.refusals import is_refusal
from spanjudge.evaluation.results import Judgement
from spanjudge.stats.findings import REFUSAL_RATE

from .drift_schema import observations
from .schema import JobState, Lane, jobs, turns

PAGE = 500
FAILED = "failed"
_NAME_CHARACTERS = 200
_KEPT = 3000
"""For each watch. Attribution compares turns from among them."""
_LONGEST_HOLD_SECONDS = 300


class Key(NamedTuple):
    """One watch: an evaluator's scores in one project and environment."""

    evaluator: str
    project: str
    environment: str

    @classmethod
    def named(cls, evaluator: str, project: str, environment: str | None) -> "Key":
        return cls(evaluator, project, (environment or "")[:_NAME_CHARACTERS])

    def __str__(self) -> str:
        judge = self.evaluator and f"judged by {self.evaluator}"
        return ", ".join(filter(None, [self.project, self.environment, judge]))

    def of(self, table: Table) -> ColumnElement[bool]:
        return and_(*(table.c[name] == value for name, value in self._asdict().items()))


@dataclass(frozen=True)
class Scored:
    """A turn with its scores."""

    turn_id: int
    trace_id: str
    time: float
    session: str | None
    scores: dict[str, float]
    turn: Turn | None
    """None when its text was erased or has expired."""

    @classmethod
    def from_row(cls, row: Any) -> "Scored":
        turn = None if row.content is None else Turn.model_validate_json(row.content)
        return cls(row.turn_id, row.trace_id, row.time, row.session, row.scores, turn)


def scores_of(judgement: Judgement) -> dict[str, float]:
    """The metrics that got a score, and whether the answer is a refusal."""
    outcomes = judgement.outcomes
    scores = {name: each.value for name, each in outcomes.items() if isinstance(each, Score)}
    answer = judgement.turn.answer
    if answer.strip() and answer != REDACTED:
        codes = (each.code for each in outcomes.values() if isinstance(each, Skipped))
        scores[REFUSAL_RATE] = float(REFUSAL.code in codes or is_refusal(answer))
    return scores


def add(connection: Connection, judged: Sequence[tuple[Row[Any], Judgement]]) -> None:
    """Each item is a job, as it was before this judgement, with its turn's columns."""
    now = time.time()
    rows = [
        {
            "turn_id": job.turn_id,
            **Key.named(job.evaluator, job.project, job.environment)._asdict(),
            "version": judgement.version,
            "time": min(job.time, now),  # the app's clock may be wrong
            "judged_at": now,
            "session": job.session,
            "scores": scores_of(judgement),
            "gaps": {
                metric: FAILED if isinstance(each, Failed) else each.code
                for metric, each in judgement.outcomes.items()
                if isinstance(each, Failed)
                or (isinstance(each, Skipped) and not each.not_applicable)
            },
            "models": judgement.usage.models,
        }
        for job, judgement in judged
        if job.lane == Lane.LIVE and not job.run and job.done_at is None
    ]
    if rows:
        connection.execute(insert(observations), rows)


def waiting_keys(
    connection: Connection, projects: Collection[str], evaluators: Collection[str]
) -> set[Key]:
    c = observations.c
    waiting = select(c.evaluator, c.project, c.environment).distinct().where(c.place.is_(None))
    chosen = waiting.where(c.project.in_(projects), c.evaluator.in_(evaluators))
    return {Key(*row) for row in connection.execute(chosen)}


def next_page(connection: Connection, key: Key) -> Sequence[Row[Any]]:
    """In the order in which the turns happened.

    Hard turns take longer to judge, so in the order of judging a burst would end in a fall. A score
    therefore waits, for a while, until the turns before it have theirs.
    """
    unfinished = (
        select(jobs.c.turn_id)
        .where(jobs.c.state.in_([JobState.PENDING, JobState.QUEUED, JobState.RUNNING]))
        .filter_by(evaluator=key.evaluator, run="", project=key.project, lane=Lane.LIVE)
        .order_by(jobs.c.id)
        .limit(2 * PAGE)
    )
    earliest = connection.scalar(select(func.min(turns.c.time)).where(turns.c.id.in_(unfinished)))
    c = observations.c
    page = select(observations).where(key.of(observations), c.place.is_(None))
    if earliest is not None:
        page = page.where((c.time < earliest) | (c.judged_at < time.time() - _LONGEST_HOLD_SECONDS))
    return connection.execute(page.order_by(c.time, c.id).limit(PAGE)).all()


def mark_seen(connection: Connection, key: Key, ids: Sequence[int], seen_before: int) -> None:
    if not ids:
        return
    connection.execute(
        update(observations).where(observations.c.id == bindparam("row")),
        [{"row": row, "place": place} for place, row in enumerate(ids, seen_before)],
    )
    oldest = seen_before - _KEPT
    forgotten = observations.c.place.between(oldest, oldest + len(ids) - 1)
    connection.execute(delete(observations).where(key.of(observations), forgotten))


def between(
    connection: Connection,
    key: Key,
    version: str,
    since: float,
    until: float,
    count: int,
    latest: bool = True,
) -> list[Scored]:
    """The latest or the earliest of the turns from `since` to just before `until`."""
    c = observations.c
    rows = connection.execute(
        select(c.turn_id, c.time, c.session, c.scores, turns.c.trace_id, turns.c.content)
        .join(turns)
        .where(key.of(observations), c.version == version, c.time >= since, c.time < until)
        .order_by(c.time.desc() if latest else c.time)
        .limit(count)
    )
    return [Scored.from_row(row) for row in rows]


def questions(connection: Connection, trace_ids: Collection[str]) -> dict[str, str]:
    held = select(turns.c.trace_id, turns.c.content).where(turns.c.trace_id.in_(trace_ids))
    rows = connection.execute(held.where(turns.c.content.is_not(None)))
    return {trace_id: Turn.model_validate_json(content).question for trace_id, content in rows}


def has_scored(connection: Connection, key: Key, version: str, since: float) -> bool:
    """Whether this version has given a score since then that is still waiting to be seen."""
    c = observations.c
    waiting = select(c.scores).where(key.of(observations), c.place.is_(None))
    latest = waiting.where(c.version == version, c.judged_at > since).order_by(c.id.desc())
    return any(map(is_judged, connection.execute(latest.limit(PAGE))))


def is_judged(row: Row[Any]) -> bool:
    return bool(row.scores.keys() - {REFUSAL_RATE})


def arrivals(connection: Connection, key: Key, since: float) -> tuple[int, float]:
    """How many turns from this time on are judged, and when the last was."""
    counted = select(func.count(), func.max(observations.c.judged_at))
    count, latest = connection.execute(
        counted.where(key.of(observations), observations.c.time >= since)
    ).one()
    return count, latest or 0.0

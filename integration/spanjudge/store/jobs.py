"""One job for each turn and evaluator, from waiting to done."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select, tuple_, update

from spanjudge.evaluation import Outcome, Turn

from .database import upsert
from .results import outcome_of
from .schema import JobState, Lane, jobs, results, turns

_ACTIVE = (JobState.QUEUED, JobState.RUNNING)
_PAGE = 1000
_FRESH = {"batch": None, "starts": 0, "solo_starts": 0}

WORTH_RETRYING = (results.c.status == "failed") | (results.c.code == "budget")
ON_THE_SPOT = "explain"
"""The run of the jobs that `spanjudge explain` judged itself."""


@dataclass(frozen=True)
class Order:
    turn_id: int
    evaluator: str
    project: str
    lane: str
    run: str = ""
    state: JobState = JobState.PENDING
    replaces: bool = False


@dataclass(frozen=True)
class Job:
    id: int
    project: str
    lane: str
    run: str
    starts: int
    solo_starts: int
    turn: Turn | None
    """None when its text was erased or has expired."""
    settled: Mapping[str, Outcome]
    """The recorded results that stand, by metric."""


def create(connection: Connection, orders: Sequence[Order]) -> None:
    """A turn that has its job already is left alone, unless the order replaces its results."""
    now = time.time()
    insert = upsert(connection, jobs)
    renewed = {name: insert.excluded[name] for name in ("run", "state", "replaces", "created_at")}
    # A resumed run passes over what it has done, and takes up what an interrupted one left held.
    replaced = insert.excluded.replaces & (jobs.c.state == JobState.DONE)
    held = (insert.excluded.state == JobState.HELD) & (jobs.c.state == JobState.HELD)
    if orders:
        _make_way(connection, [order for order in orders if order.run != ON_THE_SPOT])
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=["turn_id", "evaluator"],
                set_=renewed | _FRESH,
                where=(replaced | held) & (jobs.c.run != insert.excluded.run),
            ),
            [vars(order) | {"created_at": now} for order in orders],
        )


def _make_way(connection: Connection, orders: Sequence[Order]) -> None:
    """A turn that was hand-picked first must still count once a sample picks it."""
    for page in range(0, len(orders), _PAGE):
        chosen = orders[page : page + _PAGE]
        keys = {(order.turn_id, order.evaluator) for order in chosen}
        picked = jobs.c.run == ON_THE_SPOT
        if all(order.lane == Lane.BACKFILL for order in chosen):
            picked = jobs.c.lane == Lane.FLAGGED
        connection.execute(
            delete(jobs).where(
                jobs.c.turn_id.in_({turn_id for turn_id, _ in keys}),
                tuple_(jobs.c.turn_id, jobs.c.evaluator).in_(keys),
                picked,
            )
        )


def unfinished_turns(connection: Connection, turn_ids: Collection[int]) -> set[int]:
    unfinished = select(jobs.c.turn_id).where(jobs.c.state != JobState.DONE)
    return set(connection.scalars(unfinished.where(jobs.c.turn_id.in_(turn_ids))))


def _reopen(connection: Connection, which: ColumnElement[bool], **values: Any) -> None:
    has_text = exists().where(turns.c.id == jobs.c.turn_id, turns.c.content.is_not(None))
    connection.execute(
        update(jobs)
        .where(which, jobs.c.state == JobState.DONE, has_text)
        .values(replaces=False, created_at=time.time(), **_FRESH, **values)
    )


def hold_for_retry(
    connection: Connection,
    projects: Collection[str],
    evaluators: Collection[str],
    run: str,
    since: float,
) -> None:
    """Have done jobs judged again on the metrics that failed or were skipped for budget.

    The displaced come back too, or the rest would be a sample without the disliked turns.
    """
    lacking = exists().where(results.c.job_id == jobs.c.id, WORTH_RETRYING)
    which = _among(projects, evaluators) & (jobs.c.run != ON_THE_SPOT) & (jobs.c.turn_time >= since)
    which &= lacking | jobs.c.dropped_due | jobs.c.displaced
    _reopen(connection, which, state=JobState.HELD, run=run)


def unfinished_run(connection: Connection, prefix: str) -> str | None:
    states = (JobState.HELD, JobState.PENDING, *_ACTIVE)
    unfinished = select(jobs.c.run).where(jobs.c.state.in_(states), jobs.c.run.startswith(prefix))
    run: str | None = connection.scalar(unfinished.limit(1))
    return run


def held_turns(connection: Connection, run: str, evaluator: str) -> Iterator[Turn]:
    contents = connection.scalars(
        select(turns.c.content)
        .join(jobs)
        .filter_by(state=JobState.HELD, evaluator=evaluator, run=run)
        .where(turns.c.content.is_not(None))
        .execution_options(yield_per=500)
    )
    return map(Turn.model_validate_json, contents)


def release_held(connection: Connection, run: str) -> int:
    held = update(jobs).filter_by(state=JobState.HELD, run=run)
    connection.execute(held.where(jobs.c.displaced).values(lane=Lane.LIVE, displaced=False))
    return connection.execute(held.values(state=JobState.PENDING)).rowcount


def cancel_held(connection: Connection, run: str) -> None:
    held = (jobs.c.state == JobState.HELD) & (jobs.c.run == run)
    connection.execute(delete(jobs).where(held, jobs.c.done_at.is_(None)))
    connection.execute(update(jobs).where(held).values(state=JobState.DONE))


def count(
    connection: Connection,
    projects: Collection[str],
    evaluators: Collection[str],
    states: Collection[JobState] = (JobState.PENDING, *_ACTIVE),
    *,
    live: bool | None = None,
    at_most: int | None = None,
    until: float | None = None,
) -> int:
    chosen = select(jobs.c.id).where(jobs.c.state.in_(states), _among(projects, evaluators))
    if until is not None:
        chosen = chosen.where(jobs.c.created_at <= until)
    if live is not None:
        chosen = chosen.where(jobs.c.run == "" if live else jobs.c.run != "")
    return (
        connection.scalar(select(func.count()).select_from(chosen.limit(at_most).subquery())) or 0
    )


def claim(
    connection: Connection, projects: Collection[str], evaluator: str, batch: str, size: int
) -> int:
    """Put waiting jobs in a batch: live ones first, so that a backfill never starves them."""
    ids = connection.scalars(
        select(jobs.c.id)
        .where(jobs.c.state == JobState.PENDING, _among(projects, [evaluator]))
        .order_by(jobs.c.run, jobs.c.id)
        .limit(size)
        .with_for_update(skip_locked=True)
    ).all()
    connection.execute(
        update(jobs).where(jobs.c.id.in_(ids)).values(state=JobState.QUEUED, batch=batch)
    )
    return len(ids)


def start(connection: Connection, batch: str) -> list[Job]:
    """The batch's unfinished jobs. A second start means that the first ended in a crash."""
    unfinished = jobs.c.state.in_(_ACTIVE) & (jobs.c.batch == batch)
    connection.execute(
        update(jobs).where(unfinished).values(state=JobState.RUNNING, starts=jobs.c.starts + 1)
    )
    rows = connection.execute(
        select(jobs, turns.c.content).join(turns).where(unfinished).order_by(jobs.c.id)
    ).all()
    retried = [row.id for row in rows if row.done_at is not None and not row.replaces]
    standing = connection.execute(
        select(results).where(results.c.job_id.in_(retried), WORTH_RETRYING.is_not(True))
    ).all()
    return [
        Job(
            row.id,
            row.project,
            row.lane,
            row.run,
            row.starts,
            row.solo_starts,
            None if row.content is None else Turn.model_validate_json(row.content),
            {result.metric: outcome_of(result) for result in standing if result.job_id == row.id},
        )
        for row in rows
    ]


def start_alone(connection: Connection, job_id: int) -> None:
    connection.execute(update(jobs).filter_by(id=job_id).values(solo_starts=jobs.c.solo_starts + 1))


def active_batches(connection: Connection) -> list[str]:
    return list(
        connection.scalars(select(jobs.c.batch).where(jobs.c.state.in_(_ACTIVE)).distinct())
    )


def put_back(connection: Connection, batches: Collection[str]) -> None:
    """Return jobs to the queue after an orderly stop, which is no fault of theirs."""
    connection.execute(
        update(jobs)
        .where(jobs.c.state.in_(_ACTIVE), jobs.c.batch.in_(batches))
        .values(state=JobState.PENDING, **_FRESH)
    )


def flag(connection: Connection, trace_ids: Collection[str], evaluators: Collection[str]) -> None:
    """Have these traces judged even where sampling or the budget passed them over."""
    chosen = connection.execute(
        select(turns.c.id, turns.c.project).where(
            turns.c.trace_id.in_(trace_ids), turns.c.content.is_not(None)
        )
    ).all()
    create(
        connection,
        [Order(row.id, name, row.project, Lane.FLAGGED) for row in chosen for name in evaluators],
    )
    own = exists().where(results.c.job_id == jobs.c.id)
    passed_over = (
        jobs.c.turn_id.in_([row.id for row in chosen])
        & (jobs.c.lane == Lane.LIVE)
        & own.where(results.c.code == "budget")
        & ~own.where(results.c.status != "skipped")
    )
    moved = {"state": JobState.PENDING, "lane": Lane.FLAGGED, "displaced": True, "run": ""}
    _reopen(connection, passed_over, **moved)


def _among(projects: Collection[str], evaluators: Collection[str]) -> ColumnElement[bool]:
    return jobs.c.evaluator.in_(evaluators) & jobs.c.project.in_(projects)

"""What the store holds, counted: the numbers behind `status`."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, Table, case, func, select, true

from spanjudge.evaluation.extraction.skips import NOTHING_TO_JUDGE
from spanjudge.evaluation.results import MetricKey, Tally

from .schema import JobState, Lane, deliveries, jobs, results, spending, traces, turns, workers
from .spending import day_of


@dataclass
class ProjectStatus:
    seen: int = 0
    """Traces."""
    incomplete: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    skip_reasons: dict[str, str] = field(default_factory=dict)
    turns: int = 0
    waiting: int = 0
    """Jobs, one for each turn and evaluator."""
    held: int = 0
    """Jobs of a backfill that is still being read, or was interrupted then."""
    lag_seconds: float = 0.0
    flagged: int = 0
    not_sampled: dict[str, int] = field(default_factory=dict)
    undelivered: int = 0
    undeliverable: int = 0
    delivery_error: str | None = None
    judge_error: str | None = None
    metrics: dict[MetricKey, Tally] = field(default_factory=lambda: defaultdict(Tally))
    causes: dict[str, Counter[str]] = field(default_factory=dict)
    """By evaluator."""


@dataclass(frozen=True)
class Status:
    projects: dict[str, ProjectStatus]
    workers: int
    calls_today: int
    tokens_today: int
    sampling_rate: float


def status(connection: Connection, projects: Collection[str], alive_seconds: float) -> Status:
    """Count everything for these projects, or for all when none is named."""

    def chosen(table: Table) -> ColumnElement[bool]:
        return table.c.project.in_(projects) if projects else true()

    found: dict[str, ProjectStatus] = defaultdict(ProjectStatus)
    _count_traces(connection, found, chosen(traces))
    for project, count in connection.execute(
        select(turns.c.project, func.count()).where(chosen(turns)).group_by(turns.c.project)
    ):
        found[project].turns = count
    _count_jobs(connection, found, chosen(jobs))
    _count_results(connection, found, chosen(jobs))
    _count_causes(connection, found, chosen(jobs))
    _count_deliveries(connection, found, chosen(deliveries))
    for each in found.values():
        damaged = sum(n for code, n in each.skipped.items() if code not in NOTHING_TO_JUDGE)
        for tally in each.metrics.values():
            tally.readable = each.turns / (each.turns + damaged)
    now = time.time()
    alive = connection.scalar(select(func.count()).where(workers.c.beat_at > now - alive_seconds))
    spent = connection.execute(select(spending).filter_by(scope=day_of(now))).first()
    calls, tokens, rate = (spent.calls, spent.tokens, spent.rate) if spent else (0, 0, 1.0)
    return Status(dict(sorted(found.items())), alive or 0, calls, tokens, rate)


def _count_traces(
    connection: Connection, found: dict[str, ProjectStatus], chosen: ColumnElement[bool]
) -> None:
    keys = (traces.c.project, traces.c.skip_code, traces.c.ready_at.is_not(None).label("open"))
    for project, code, is_open, count, reason in connection.execute(
        select(*keys, func.count(), func.max(traces.c.skip_reason)).where(chosen).group_by(*keys)
    ):
        found[project].seen += count
        if is_open:
            found[project].incomplete += count
        elif code:
            found[project].skipped[code] = count
            found[project].skip_reasons[code] = reason


def _count_jobs(
    connection: Connection, found: dict[str, ProjectStatus], chosen: ColumnElement[bool]
) -> None:
    keys = (jobs.c.project, jobs.c.evaluator, jobs.c.lane, jobs.c.state)
    for name, evaluator, lane, state, count, oldest in connection.execute(
        select(*keys, func.count(), func.min(jobs.c.created_at)).where(chosen).group_by(*keys)
    ):
        project = found[name]
        project.not_sampled[evaluator] = project.not_sampled.get(evaluator, project.turns) - count
        if lane == Lane.FLAGGED:
            project.flagged += count
        if state == JobState.HELD:
            project.held += count
        elif state != JobState.DONE:
            project.waiting += count
            if lane == Lane.LIVE:
                project.lag_seconds = max(project.lag_seconds, time.time() - oldest)


def _count_results(
    connection: Connection, found: dict[str, ProjectStatus], chosen: ColumnElement[bool]
) -> None:
    keys = (jobs.c.project, jobs.c.evaluator, results.c.version, results.c.metric)
    kinds = (results.c.status, results.c.code, results.c.not_applicable)
    newest_failure: dict[str, tuple[int, str]] = {}
    for row in connection.execute(
        select(
            *keys,
            *kinds,
            func.count().label("n"),
            func.sum(results.c.value).label("total"),
            func.count(case((results.c.passed, 1))).label("passes"),
            func.max(results.c.job_id).label("newest"),
        )
        .select_from(results.join(jobs))
        .where(chosen, jobs.c.lane != Lane.FLAGGED)
        .group_by(*keys, *kinds)
        .order_by(*keys)
    ):
        tally = found[row.project].metrics[row.evaluator, row.version, row.metric]
        if row.status == "scored":
            tally.scored, tally.passed, tally.total = row.n, row.passes, row.total
        elif row.status == "failed":
            tally.failed = row.n
            earlier = newest_failure.get(row.project, (0, ""))
            newest_failure[row.project] = max(earlier, (row.newest, row.metric))
        else:
            tally.skipped[row.code] += row.n
            tally.not_applicable += row.n * row.not_applicable
    for project, (job_id, metric) in newest_failure.items():
        text = connection.scalar(select(results.c.text).filter_by(job_id=job_id, metric=metric))
        found[project].judge_error = text and text["reason"]


def _count_causes(
    connection: Connection, found: dict[str, ProjectStatus], chosen: ColumnElement[bool]
) -> None:
    keys = (jobs.c.project, jobs.c.evaluator, jobs.c.cause)
    for name, evaluator, cause, count in connection.execute(
        select(*keys, func.count())
        .where(chosen, jobs.c.lane != Lane.FLAGGED)
        .group_by(*keys)
        .order_by(*keys)
    ):
        if cause:
            found[name].causes.setdefault(evaluator, Counter())[cause] = count


def _count_deliveries(
    connection: Connection, found: dict[str, ProjectStatus], chosen: ColumnElement[bool]
) -> None:
    owed, error = func.count(deliveries.c.due_at), func.max(deliveries.c.error)
    for name, total, undelivered, message in connection.execute(
        select(deliveries.c.project, func.count(), owed, error)
        .where(chosen)
        .group_by(deliveries.c.project)
    ):
        found[name].undelivered = undelivered
        found[name].undeliverable = total - undelivered
        found[name].delivery_error = message

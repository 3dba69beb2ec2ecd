"""All that the store holds on one trace."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, select

from spanjudge.evaluation import Outcome, Score, Turn
from spanjudge.evaluation.diagnosis import Cause
from spanjudge.evaluation.extraction import SkippedTrace
from spanjudge.evaluation.results import Judgement

from . import timings
from .jobs import ON_THE_SPOT, Order, create
from .results import Finished, dropped_of, is_worth_retrying, outcome_of, record
from .schema import Lane, jobs, results, traces, turns


@dataclass(frozen=True)
class Entry:
    turn_id: int | None
    """None for a turn that is not in the store."""
    time: float
    turn: Turn | None
    """None when its text was erased or has expired."""
    judgements: dict[str, Judgement] = field(default_factory=dict)

    @property
    def judged_by(self) -> set[str]:
        """Less the evaluators that were down or over budget."""
        return {name for name, each in self.judgements.items() if _stands(each)}


@dataclass(frozen=True)
class Dossier:
    trace_id: str
    project: str
    steps: Sequence[timings.Timing]
    entries: Sequence[Entry]
    skip: SkippedTrace | None
    erased: bool = False
    open: bool = False
    """A worker has spans of it that it has yet to read."""


def ids_starting_with(connection: Connection, start: str) -> list[str]:
    """At most three. A range, since LIKE would not use the index."""
    within = traces.c.trace_id.between(start, f"{start}zz")
    found = connection.scalars(
        select(traces.c.trace_id).where(within).order_by("trace_id").limit(3)
    )
    matches = [each for each in found if each.startswith(start)]
    return [start] if start in matches else matches


def read(connection: Connection, trace_id: str) -> Dossier:
    trace = connection.execute(select(traces).filter_by(trace_id=trace_id)).one()
    own = turns.c.trace_id == trace_id
    entries = {
        row.id: Entry(row.id, row.time, row.content and Turn.model_validate_json(row.content))
        for row in connection.execute(select(turns).where(own).order_by(turns.c.time, turns.c.id))
    }
    outcomes: dict[int, dict[str, Outcome]] = defaultdict(dict)
    latest = {}
    for row in connection.execute(
        select(results, jobs).select_from(results.join(jobs)).where(jobs.c.turn_id.in_(entries))
    ):
        outcomes[row.job_id][row.metric] = outcome_of(row)
        latest[row.job_id] = row
    for job_id, job in sorted(latest.items()):
        entry = entries[job.turn_id]
        entry.judgements[job.evaluator] = Judgement(
            entry.turn or Turn(),
            job.evaluator,
            job.version,
            outcomes[job_id],
            cause=job.cause and Cause(job.cause),
            dropped=dropped_of(job),
        )
    return Dossier(
        trace_id,
        trace.project,
        timings.load(connection, trace_id),
        list(entries.values()),
        trace.skip_code and SkippedTrace(trace_id, trace.skip_code, trace.skip_reason),
        trace.erased,
        trace.ready_at is not None,
    )


def record_on_the_spot(
    connection: Connection, entry: Entry, kind: str, judgement: Judgement
) -> None:
    """Keep a whole judgement for the next look, out of every rate and with nothing to deliver.

    A worker's job on the same turn is left alone: filling in picked ones would bend its rates.
    """
    project = connection.scalar(select(turns.c.project).filter_by(id=entry.turn_id))
    unfinished = map(is_worth_retrying, [*judgement.outcomes.values(), judgement.dropped])
    if entry.turn_id is None or project is None or any(unfinished):
        return
    own = {"turn_id": entry.turn_id, "evaluator": judgement.evaluator, "run": ON_THE_SPOT}
    connection.execute(delete(jobs).filter_by(**own))
    create(
        connection, [Order(entry.turn_id, judgement.evaluator, project, Lane.FLAGGED, ON_THE_SPOT)]
    )
    if job_id := connection.scalar(select(jobs.c.id).filter_by(**own)):
        record(connection, [Finished(job_id, kind, judgement)], sinks=())


def _stands(judgement: Judgement) -> bool:
    outcomes = judgement.outcomes.values()
    scored = any(isinstance(each, Score) for each in outcomes)
    return scored or not any(map(is_worth_retrying, outcomes))

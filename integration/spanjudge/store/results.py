"""Recording judgements, and reading them back as outcomes."""

import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Row, bindparam, exists, insert, select, update

from spanjudge.evaluation import Claim, Failed, Outcome, Score, Skipped, Turn
from spanjudge.evaluation.diagnosis import Cause, diagnose
from spanjudge.evaluation.results import Judgement, outcome_fields

from . import observations
from .database import upsert
from .schema import JobState, deliveries, jobs, results, traces, turns

_TEXT_FIELDS = ("reason", "claims", "details")


@dataclass(frozen=True)
class Finished:
    job_id: int
    kind: str
    judgement: Judgement


def record(connection: Connection, finished: Sequence[Finished], sinks: Sequence[str]) -> None:
    """Store results and order their delivery. A job that is done already, or gone, is ignored."""
    open_jobs = {
        row.id: row
        for row in connection.execute(
            select(jobs, turns.c.time, turns.c.environment, turns.c.session)
            .add_columns(turns.c.content.is_(None).label("cleared"))
            .join(turns)
            .where(jobs.c.id.in_([each.job_id for each in finished]))
            .where(jobs.c.state != JobState.DONE)
            .order_by(jobs.c.id)
            .with_for_update()
        )
    }
    accepted = {each.job_id: each for each in finished if each.job_id in open_jobs}
    if not accepted:
        return
    rows = [
        {"job_id": job_id, "metric": metric, "version": each.judgement.version}
        | _columns(outcome, keep_text=not open_jobs[job_id].cleared)
        for job_id, each in accepted.items()
        for metric, outcome in each.judgement.outcomes.items()
    ]
    statement = upsert(connection, results)
    if rows:
        connection.execute(
            statement.on_conflict_do_update(
                index_elements=["job_id", "metric"],
                set_={c.name: statement.excluded[c.name] for c in results.c if not c.primary_key},
                # Judging again must never trade a score for a failure.
                where=(statement.excluded.status == "scored")
                | statement.excluded.not_applicable
                | (results.c.status != "scored"),
            ),
            rows,
        )
    now = time.time()
    connection.execute(
        update(jobs)
        .where(jobs.c.id == bindparam("job"))
        .values(state=JobState.DONE, done_at=now, batch=None),
        [
            {
                "job": job_id,
                "kind": each.kind,
                "seconds": each.judgement.seconds,
                "usage": asdict(each.judgement.usage),
                "turn_time": open_jobs[job_id].time,
            }
            | _diagnosis(connection, open_jobs[job_id], each.judgement)
            for job_id, each in accepted.items()
        ],
    )
    observations.add(
        connection, [(open_jobs[job], each.judgement) for job, each in accepted.items()]
    )
    if sinks:
        connection.execute(
            insert(deliveries).values(due_at=now),
            [
                {"sink": sink, "project": open_jobs[job_id].project, "job_id": job_id}
                for job_id in accepted
                for sink in sinks
            ],
        )


def _diagnosis(connection: Connection, job: Row[Any], judgement: Judgement) -> dict[str, Any]:
    cause, dropped = judgement.cause, judgement.dropped
    if job.done_at is not None:  # some of the earlier results may stand
        if job.cleared or not judgement.turn.origin:
            return {"cause": job.cause, "dropped": job.dropped, "dropped_due": False}
        if dropped is None or is_worth_retrying(dropped):
            dropped = dropped_of(job) or dropped
        rows = connection.execute(select(results).filter_by(job_id=job.id))
        cause = diagnose(judgement.turn, {row.metric: outcome_of(row) for row in rows}, dropped)
    numbers = None
    if isinstance(dropped, Score):
        numbers = {name: getattr(dropped, name) for name in ("value", "passed", "context_scores")}
    return {"cause": cause, "dropped": numbers, "dropped_due": is_worth_retrying(dropped)}


def is_worth_retrying(outcome: Outcome | None) -> bool:
    return isinstance(outcome, Failed) or (
        isinstance(outcome, Skipped) and outcome.code == "budget"
    )


def dropped_of(job: Row[Any]) -> Score | None:
    return Score(**job.dropped) if job.dropped else None


def _columns(outcome: Outcome, keep_text: bool) -> dict[str, Any]:
    fields = outcome_fields(outcome)
    text = {name: fields[name] for name in _TEXT_FIELDS if name in fields}
    plain = ("status", "value", "passed", "risk", "context_scores", "code")
    return {name: fields.get(name) for name in plain} | {
        "not_applicable": fields.get("not_applicable", False),
        "text": text if keep_text else None,
    }


def outcome_of(row: Row[Any]) -> Outcome:
    text = row.text or {}
    reason = text.get("reason", "")
    if row.status == "failed":
        return Failed(reason)
    if row.status == "skipped":
        return Skipped(reason, row.code, row.not_applicable)
    return Score(
        row.value,
        reason,
        row.passed,
        row.risk,
        tuple(Claim(**claim) for claim in text.get("claims", ())),
        tuple(row.context_scores or ()),
        text.get("details", {}),
    )


def finished_traces(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    """Those of these traces for which nothing is left to read, judge or deliver."""
    owed = exists().where(deliveries.c.job_id == jobs.c.id, deliveries.c.due_at.is_not(None))
    busy = (
        select(turns)
        .join(jobs)
        .where(turns.c.trace_id == traces.c.trace_id, (jobs.c.state != JobState.DONE) | owed)
    )
    quiet = select(traces.c.trace_id).where(traces.c.ready_at.is_(None), ~busy.exists())
    return set(connection.scalars(quiet.where(traces.c.trace_id.in_(trace_ids))))


def judgements(connection: Connection, trace_ids: Collection[str]) -> list[Judgement]:
    """What is recorded for those turns of these traces that still have their text."""
    rows = connection.execute(
        select(results, jobs.c.evaluator, jobs.c.cause, turns.c.content)
        .select_from(results.join(jobs).join(turns))
        .where(turns.c.trace_id.in_(trace_ids), turns.c.content.is_not(None))
        .order_by(turns.c.time, results.c.job_id, results.c.version, results.c.metric.desc())
    )
    return [
        Judgement(
            Turn.model_validate_json(content),
            evaluator,
            version,
            {row.metric: outcome_of(row) for row in group},
            cause=cause and Cause(cause),
        )
        for (content, evaluator, version, cause), group in groupby(
            rows, attrgetter("content", "evaluator", "version", "cause")
        )
    ]

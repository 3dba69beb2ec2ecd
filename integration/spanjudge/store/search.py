"""Finding turns to look at. No query here reads the text of a turn that it does not return."""

import json
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, exists, func, select, true

from spanjudge.evaluation import Turn
from spanjudge.evaluation.diagnosis import FAULTS, Cause
from spanjudge.evaluation.metrics import LIVE_METRICS

from .database import upsert
from .schema import jobs, questions, results, turns

RECENT = 1000
"""The worst turns are picked from this many of the latest."""


@dataclass(frozen=True)
class Hit:
    trace_id: str
    project: str
    time: float
    question: str | None
    """None when the text was erased or has expired."""
    causes: dict[str, str]
    """By evaluator."""


def index(connection: Connection, added: Sequence[tuple[int, str, Turn]]) -> None:
    """Each item is the id of a stored turn, its project, and the turn."""
    rows = [
        {
            "turn_id": turn_id,
            "project": project,
            "time": turn.origin.time.timestamp(),
            "folded": _folded(turn.question),
        }
        for turn_id, project, turn in added
        if turn.origin
    ]
    if rows:
        connection.execute(upsert(connection, questions).on_conflict_do_nothing(), rows)


def by_words(
    connection: Connection,
    words: Sequence[str],
    cause: Cause | None,
    projects: Collection[str],
    limit: int,
) -> list[Hit]:
    chosen = select(questions.c.turn_id).where(
        _within(questions, projects),
        *(questions.c.folded.contains(_folded(word), autoescape=True) for word in words),
    )
    if cause:
        # The concatenation keeps SQLite from walking the index of causes once for every question.
        has_cause = jobs.c.cause.concat("") == cause
        chosen = chosen.where(exists().where(jobs.c.turn_id == questions.c.turn_id, has_cause))
    ids = connection.scalars(chosen.order_by(questions.c.time.desc()).limit(limit)).all()
    return _hits(connection, ids)


def by_cause(
    connection: Connection, cause: Cause, projects: Collection[str], limit: int
) -> list[Hit]:
    latest = select(jobs.c.turn_id).where(jobs.c.cause == cause, _within(jobs, projects))
    # A turn stands there once for each evaluator.
    rows = connection.scalars(latest.order_by(jobs.c.turn_time.desc()).limit(20 * limit))
    return _hits(connection, list(dict.fromkeys(rows))[:limit])


def worst(connection: Connection, projects: Collection[str], limit: int) -> list[Hit]:
    """By the gravity of the cause, then by the lowest score."""
    latest = select(turns.c.id).where(_within(turns, projects)).order_by(turns.c.time.desc())
    recent = connection.scalars(latest.limit(RECENT)).all()
    rows = connection.execute(
        select(jobs.c.turn_id, jobs.c.cause, func.min(results.c.value).label("lowest"))
        .join(results)
        .where(jobs.c.turn_id.in_(recent), results.c.metric.in_(LIVE_METRICS))
        .group_by(jobs.c.id)
    )
    ranked = sorted(
        (FAULTS.index(row.cause), row.lowest or 0.0, -row.turn_id)
        for row in rows
        if row.cause in FAULTS
    )
    return _hits(connection, list(dict.fromkeys(-negated for *_, negated in ranked))[:limit])


def _hits(connection: Connection, ids: Sequence[int]) -> list[Hit]:
    hits = {
        row.id: Hit(
            row.trace_id,
            row.project,
            row.time,
            row.content and json.loads(row.content).get("question", ""),
            {},
        )
        for row in connection.execute(select(turns).where(turns.c.id.in_(ids)))
    }
    theirs = select(jobs).where(jobs.c.turn_id.in_(hits)).order_by(jobs.c.evaluator)
    for job in connection.execute(theirs):
        if job.cause:
            hits[job.turn_id].causes[job.evaluator] = job.cause
    return [hits[turn_id] for turn_id in ids if turn_id in hits]


def _within(table: Table, projects: Collection[str]) -> ColumnElement[bool]:
    return table.c.project.in_(projects) if projects else true()


def _folded(text: str) -> str:
    """SQLite's own folding knows ASCII only."""
    return unicodedata.normalize("NFKC", text).casefold()

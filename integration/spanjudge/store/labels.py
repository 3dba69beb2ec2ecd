"""People's labels on turns, and the turns that were picked for them."""

import random
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, true, tuple_

from . import privacy
from .database import upsert
from .schema import Lane, feedback, jobs, labels, picks, results, turns

Kind = Literal["annotation", "feedback"]
Method = Literal["random", "disagreement"]


@dataclass(frozen=True, slots=True)
class Place:
    """Where a backend shows a turn."""

    turn_id: int
    project: str
    trace_id: str
    span_id: str
    answer_span_id: str
    time: float


@dataclass(frozen=True)
class Label:
    source: str
    source_id: str
    kind: Kind
    name: str
    time: float
    author: str | None
    value: float | None
    passed: bool | None
    category: str | None
    comment: str | None


_PLACE = (
    *(turns.c.id, turns.c.project, turns.c.trace_id),
    *(turns.c.span_id, turns.c.answer_span_id, turns.c.time),
)


def _among(projects: Collection[str]) -> ColumnElement[bool]:
    return turns.c.project.in_(projects) if projects else true()


def _picked(*methods: Method) -> ColumnElement[bool]:
    return exists().where(picks.c.turn_id == turns.c.id, picks.c.method.in_(methods))


def _in_question(projects: Collection[str], since: float) -> ColumnElement[bool]:
    """A picked turn is looked at however old it is, since its label may come weeks later."""
    return _among(projects) & ((turns.c.time >= since) | _picked("random", "disagreement"))


def places(connection: Connection, projects: Collection[str], since: float) -> list[Place]:
    """Every turn of each trace in question, in the order of their traces."""
    traces = select(turns.c.trace_id).where(_in_question(projects, since))
    chosen = select(*_PLACE).where(turns.c.trace_id.in_(traces))
    return [Place(*row) for row in connection.execute(chosen.order_by("project", "trace_id"))]


def thumbs(connection: Connection, trace_ids: Collection[str]) -> Sequence[Any]:
    chosen = select(feedback).where(feedback.c.trace_id.in_(trace_ids))
    return connection.execute(chosen.order_by(feedback.c.time)).all()


def sources(connection: Connection, turn_ids: Collection[int]) -> list[tuple[int, str]]:
    held = select(labels.c.turn_id, labels.c.source).where(labels.c.turn_id.in_(list(turn_ids)))
    return [(turn_id, source) for turn_id, source in connection.execute(held.distinct())]


def replace(
    connection: Connection, stale: Sequence[tuple[int, str]], found: Sequence[tuple[Place, Label]]
) -> None:
    """Put what was found in place of these turns' labels from these sources."""
    connection.execute(delete(labels).where(tuple_(labels.c.turn_id, labels.c.source).in_(stale)))
    labelled = select(turns.c.id, turns.c.content.is_not(None)).where(
        turns.c.id.in_({place.turn_id for place, _ in found})
    )
    has_text = {row[0]: row[1] for row in connection.execute(labelled.with_for_update())}
    # A comment may quote the turn, so it must not outlive the turn's own text.
    rows = [
        vars(label)
        | {"turn_id": place.turn_id}
        | ({} if has_text[place.turn_id] else {"category": None, "comment": None})
        for place, label in found
        if place.turn_id in has_text
    ]
    if rows:
        connection.execute(insert(labels), rows)
    # A user's thumb is no reason to keep that user's text for good.
    annotated = {place.trace_id for place, label in found if label.kind == "annotation"}
    privacy.keep(connection, annotated, kept=True)


def listing(
    connection: Connection, projects: Collection[str], since: float
) -> list[dict[str, Any]]:
    """Each label with its turn, the way that was picked, and the evaluators' verdicts on it."""
    chosen = _in_question(projects, since)
    verdicts: dict[tuple[int, str], dict[str, Any]] = defaultdict(dict)
    for row in connection.execute(
        select(jobs.c.turn_id, jobs.c.evaluator, results)
        .select_from(results.join(jobs))
        .where(results.c.status == "scored", jobs.c.turn_id.in_(select(labels.c.turn_id)))
    ):
        verdict = {"value": row.value, "passed": row.passed, "version": row.version}
        verdicts[row.turn_id, row.metric][row.evaluator] = verdict
    rows = connection.execute(
        select(
            *(turns.c.project, turns.c.trace_id, turns.c.span_id, labels),
            _picked("random").label("random"),
            _picked("disagreement").label("disputed"),
        )
        .select_from(labels.join(turns))
        .where(chosen)
        .order_by(turns.c.time, labels.c.name, labels.c.time)
    )
    hidden = ("turn_id", "source_id", "random", "disputed")
    return [
        {name: value for name, value in row._asdict().items() if name not in hidden}
        | {
            "picked": "random" if row.random else "disagreement" if row.disputed else None,
            "scores": verdicts.get((row.turn_id, row.name), {}),
        }
        for row in rows
    ]


def pick_random(
    connection: Connection, projects: Collection[str], since: float, count: int
) -> list[Place]:
    """Draw evenly among the sampled turns that have a score.

    Whether a turn has a label or a disagreement plays no part, or the draw would not be even.
    """
    scored = exists().where(
        jobs.c.turn_id == turns.c.id,
        jobs.c.lane != Lane.FLAGGED,
        results.c.job_id == jobs.c.id,
        results.c.status == "scored",
    )
    ids = connection.scalars(
        select(turns.c.id).where(_open_to(projects, since), scored, ~_picked("random"))
    ).all()
    drawn = random.sample(ids, min(count, len(ids)))
    return _note(connection, drawn, "random", len(ids), since)


def pick_disputed(
    connection: Connection, projects: Collection[str], since: float, count: int, gap: float
) -> list[Place]:
    """The turns whose scores on one metric lie furthest apart, and at least `gap`."""
    spread = func.max(results.c.value) - func.min(results.c.value)
    disputes = connection.scalars(
        select(turns.c.id)
        .select_from(results.join(jobs).join(turns))
        .where(_open_to(projects, since), ~_picked("random", "disagreement"), ~_annotated())
        .group_by(turns.c.id, results.c.metric)
        .having(spread >= gap - 1e-6)
        .order_by(spread.desc(), turns.c.id.desc())
    )
    ids = list(dict.fromkeys(disputes))
    return _note(connection, ids[:count], "disagreement", len(ids), since)


def picked(connection: Connection, projects: Collection[str], *, labelled: bool) -> list[Place]:
    chosen = select(*_PLACE).where(
        _among(projects),
        _picked("random", "disagreement"),
        _annotated() if labelled else ~_annotated() & turns.c.content.is_not(None),
    )
    # By trace id, which is random: a labeller cannot tell from the order how a turn was picked.
    return [Place(*row) for row in connection.execute(chosen.order_by(turns.c.trace_id))]


def _open_to(projects: Collection[str], since: float) -> ColumnElement[bool]:
    return _among(projects) & (turns.c.time >= since) & turns.c.content.is_not(None)


def _annotated() -> ColumnElement[bool]:
    return exists().where(labels.c.turn_id == turns.c.id, labels.c.kind == "annotation")


def _note(
    connection: Connection, ids: Sequence[int], method: Method, among: int, since: float
) -> list[Place]:
    if not ids:
        return []
    connection.execute(
        upsert(connection, picks)
        .values(method=method, picked_at=time.time(), among=among, since=since)
        .on_conflict_do_nothing(),
        [{"turn_id": turn_id} for turn_id in ids],
    )
    return [Place(*row) for row in connection.execute(select(*_PLACE).where(turns.c.id.in_(ids)))]

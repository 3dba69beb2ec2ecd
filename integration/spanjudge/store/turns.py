"""The turns found in each trace, kept once however often the trace is seen."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from spanjudge.evaluation import Turn
from spanjudge.evaluation.extraction import SkippedTrace
from spanjudge.evaluation.interface import digest
from spanjudge.evaluation.spans import Span

from . import outbox, search, timings
from .schema import traces, turns


@dataclass(frozen=True)
class Finding:
    """What extraction made of one trace."""

    trace_id: str
    project: str
    items: Sequence[Turn | SkippedTrace]
    supersedes: bool
    """True when it rests on every span that any earlier finding saw, and on more."""
    spans: Sequence[Span] = ()
    """Those that it rests on. Their timings are kept."""


@dataclass(frozen=True)
class StoredTurn:
    id: int
    project: str
    trace_id: str
    turn: Turn
    cleared: bool
    """Whether the store's copy of its text has expired."""


def save(
    connection: Connection, findings: Sequence[Finding], sinks: Sequence[str] = ()
) -> list[StoredTurn]:
    """Bring the stored turns in line with the findings. Returns every turn found, new or not."""
    known = defaultdict(list)
    columns = [c for c in turns.c if c.name != "content"]
    for row in connection.execute(
        select(*columns, turns.c.content.is_(None).label("cleared")).where(
            turns.c.trace_id.in_([finding.trace_id for finding in findings])
        )
    ):
        known[row.trace_id].append(row)

    stored: list[StoredTurn] = []
    fresh: list[tuple[Finding, Turn]] = []
    withdrawn: list[int] = []
    outdated: list[int] = []
    notes = []
    for finding in findings:
        earlier = {row.id: row for row in known[finding.trace_id]}
        found = [item for item in finding.items if isinstance(item, Turn)]
        for turn in found:
            twin = next((row for row in earlier.values() if _is_twin(row, turn, finding)), None)
            if twin is None:
                fresh.append((finding, turn))
                continue
            del earlier[twin.id]
            stored.append(_stored(twin.id, finding, turn, twin.cleared))
        if finding.supersedes:
            withdrawn += earlier
            # On the same span, the new turn's scores will take the place of the old.
            reused = {turn.origin.span_id for turn in found if turn.origin}
            outdated += [row.id for row in earlier.values() if row.span_id not in reused]
        has_turns = found or (earlier and not finding.supersedes)
        skips = [item for item in finding.items if isinstance(item, SkippedTrace)]
        code, reason = (skips[0].code, skips[0].reason) if skips and not has_turns else (None, None)
        notes.append({"noted": finding.trace_id, "skip_code": code, "skip_reason": reason})

    if withdrawn:
        outbox.retract(connection, outdated, sinks)
        connection.execute(delete(turns).where(turns.c.id.in_(withdrawn)))
    if notes:
        connection.execute(update(traces).where(traces.c.trace_id == bindparam("noted")), notes)
    if fresh:
        ids = connection.scalars(
            insert(turns).returning(turns.c.id, sort_by_parameter_order=True),
            [_row(finding, turn) for finding, turn in fresh],
        )
        added = [_stored(turn_id, *pair) for turn_id, pair in zip(ids, fresh, strict=True)]
        stored += added
        search.index(connection, [(each.id, each.project, each.turn) for each in added])
    with_turns = {each.trace_id for each in stored}
    for supersedes in (True, False):
        chosen = (f for f in findings if f.supersedes == supersedes and f.trace_id in with_turns)
        timings.save(connection, {f.trace_id: f.spans for f in chosen}, replace=supersedes)
    return stored


def restore_text(connection: Connection, stored: Sequence[StoredTurn]) -> None:
    """Bring back expired text, for turns that are to be judged again."""
    cleared = [each for each in stored if each.cleared]
    for each in cleared:
        connection.execute(update(turns).filter_by(id=each.id).values(_text(each.turn)))
    search.index(connection, [(each.id, each.project, each.turn) for each in cleared])


def _is_twin(row: Any, turn: Turn, finding: Finding) -> bool:
    assert turn.origin
    if row.answer_span_id != turn.origin.answer_span_id and row.span_id != turn.origin.span_id:
        return False
    return not finding.supersedes or bool(row.fingerprint == _fingerprint(turn))


def _fingerprint(turn: Turn) -> str:
    history = [message.content for message in turn.history]
    return digest(turn.question, history, [context.text for context in turn.contexts], turn.answer)


def _stored(turn_id: int, finding: Finding, turn: Turn, cleared: bool = False) -> StoredTurn:
    return StoredTurn(turn_id, finding.project, finding.trace_id, turn, cleared)


def _text(turn: Turn) -> dict[str, Any]:
    return {"content": turn.model_dump_json(exclude_defaults=True), "text_since": time.time()}


def _row(finding: Finding, turn: Turn) -> dict[str, Any]:
    origin = turn.origin
    assert origin
    return _text(turn) | {
        "trace_id": finding.trace_id,
        "span_id": origin.span_id,
        "answer_span_id": origin.answer_span_id,
        "project": finding.project,
        "time": origin.time.timestamp(),
        "fingerprint": _fingerprint(turn),
        "environment": origin.environment,
        "app_version": origin.app_version,
        "model": origin.model,
        # Statistics need only to know which turns share a session, and this outlives the text.
        "session": origin.session and digest(origin.session),
        "documents": _places(turn),
    }


def _places(turn: Turn) -> list[tuple[int, str, int]]:
    """Where each context stands: in the span that gave it last, and in the retrievals before."""
    by_text = {context.text: index for index, context in enumerate(turn.contexts)}
    retrieved = [
        (by_text.get(each.text), each) for retrieval in turn.retrievals for each in retrieval
    ]
    places = {
        (document.span_id, document.position): index
        for index, document in [*retrieved, *enumerate(turn.contexts)]
        if index is not None and document.span_id and document.position is not None
    }
    return [(index, span_id, position) for (span_id, position), index in places.items()]

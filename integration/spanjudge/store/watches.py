"""The detectors' stored state, and who is judging each watch's anchors."""

import time
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, Row, delete, select, text, update

from spanjudge.stats.findings import Level

from .database import upsert
from .drift_schema import anchors, observations, watches
from .observations import Key
from .schema import workers

_LOCK = 0x44524946
_FIRST_PICK_SECONDS = 60


class StreamSummary(BaseModel):
    lacking: int
    """How many more scores it must learn from."""
    alarmed: bool
    baseline: Level | None
    recent: Level | None

    @property
    def state(self) -> str:
        return "still learning" if self.lacking else "changed" if self.alarmed else "steady"


class Summary(BaseModel):
    version: str
    streams: dict[str, StreamSummary] = {}
    first_at: float = 0.0
    last_at: float = 0.0
    """When the latest turn was judged."""
    scored_at: float = 0.0
    """When this version last gave a score. Skips and failures do not count."""
    longest_gap: float = 0.0
    attempts: list[bool] = []
    """Whether each of the judge's latest attempts failed."""
    unscored: dict[str, tuple[int, str]] = {}
    """By metric, how many turns in a row were skipped, and the latest skip's code."""
    anchors_checked_at: float | None = None

    @property
    def learned(self) -> bool:
        return any(not stream.lacking for stream in self.streams.values())


def lock(connection: Connection) -> None:
    """Until the transaction ends, no other worker touches a watch or an incident."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer anyway
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_LOCK})"))


def load_state(connection: Connection, key: Key) -> str | None:
    state: str | None = connection.scalar(select(watches.c.state).where(key.of(watches)))
    return state


def save(
    connection: Connection,
    key: Key,
    state: str,
    summary: Summary,
    checking: str | None,
    due_at: float | None,
) -> None:
    values = {
        "state": state,
        "summary": summary.model_dump(),
        "checking": checking,
        "due_at": due_at,
    }
    if checking is None:
        values["checker"] = None
    connection.execute(
        upsert(connection, watches)
        .values(**key._asdict(), **values)
        .on_conflict_do_update(index_elements=list(Key._fields), set_=values)
    )


def summaries(connection: Connection, projects: Collection[str] = ()) -> dict[Key, Summary]:
    return {key: Summary(**row.summary) for key, row in _rows(connection, projects).items()}


def schedule(connection: Connection, projects: Collection[str]) -> dict[Key, tuple[bool, bool]]:
    """For each watch, whether it waits for a check, and whether its time has come."""
    now = time.time()
    return {
        key: (row.checking is not None, row.due_at is not None and row.due_at <= now)
        for key, row in _rows(connection, projects).items()
    }


def claim_check(
    connection: Connection, key: Key, version: str, worker: str, alive_seconds: float
) -> bool:
    """A claim lasts as long as its worker's heartbeat. The wanted version has the first pick.

    Another version gets the claim only to give the check up, lest the watch wait for good.
    """
    lock(connection)
    now, c = time.time(), watches.c
    others = select(workers.c.id).where(
        workers.c.beat_at > now - alive_seconds, workers.c.id != worker
    )
    fitting = (c.checking == version) | (c.due_at < now - _FIRST_PICK_SECONDS) | ~others.exists()
    claimed = connection.execute(
        update(watches)
        .where(key.of(watches), c.checking.is_not(None), c.due_at <= now, fitting)
        .where(c.checker.is_(None) | c.checker.not_in(others))
        .values(checker=worker)
    )
    return claimed.rowcount == 1


def remove(connection: Connection, key: Key) -> None:
    for table in (watches, anchors, observations):
        connection.execute(delete(table).where(key.of(table)))


def _rows(connection: Connection, projects: Collection[str]) -> dict[Key, Row[Any]]:
    chosen = select(*(column for column in watches.c if column.name != "state"))
    if projects:
        chosen = chosen.where(watches.c.project.in_(projects))
    rows = connection.execute(chosen.order_by("project", "environment", "evaluator"))
    return {Key(row.evaluator, row.project, row.environment): row for row in rows}

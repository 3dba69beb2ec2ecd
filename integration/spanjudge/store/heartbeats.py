"""Which workers are alive."""

import time

from sqlalchemy import Connection, delete, select, update

from .database import upsert
from .schema import cursors, workers


def beat(connection: Connection, worker: str) -> None:
    now = time.time()
    connection.execute(
        upsert(connection, workers)
        .values(id=worker, beat_at=now)
        .on_conflict_do_update(index_elements=["id"], set_={"beat_at": now})
    )


def silent(connection: Connection, seconds: float) -> list[str]:
    overdue = workers.c.beat_at < time.time() - seconds
    return list(connection.scalars(select(workers.c.id).where(overdue)))


def leave(connection: Connection, gone: list[str]) -> None:
    connection.execute(delete(workers).where(workers.c.id.in_(gone)))


def retire(connection: Connection, worker: str) -> None:
    """Look dead at once, so that the others take over whatever an orderly stop left."""
    connection.execute(update(workers).filter_by(id=worker).values(beat_at=0))
    connection.execute(update(cursors).filter_by(owner=worker).values(leased_until=0))

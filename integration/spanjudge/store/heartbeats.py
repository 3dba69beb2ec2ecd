"""Which workers are alive."""

import time
from typing import Any

from sqlalchemy import Connection, delete, select, update

from .database import upsert
from .schema import cursors, workers


def beat(connection: Connection, worker: str, plan: dict[str, Any] | None) -> None:
    values = {"beat_at": time.time(), "plan": plan}
    connection.execute(
        upsert(connection, workers)
        .values(id=worker, **values)
        .on_conflict_do_update(index_elements=["id"], set_=values)
    )


def plans(connection: Connection, seconds: float) -> list[dict[str, Any]]:
    alive = select(workers.c.plan).where(workers.c.beat_at >= time.time() - seconds)
    return [plan for plan in connection.scalars(alive) if plan]


def silent(connection: Connection, seconds: float) -> list[str]:
    overdue = workers.c.beat_at < time.time() - seconds
    return list(connection.scalars(select(workers.c.id).where(overdue)))


def leave(connection: Connection, gone: list[str]) -> None:
    connection.execute(delete(workers).where(workers.c.id.in_(gone)))


def retire(connection: Connection, worker: str) -> None:
    """Look dead at once, so that the others take over whatever an orderly stop left."""
    connection.execute(update(workers).filter_by(id=worker).values(beat_at=0))
    connection.execute(update(cursors).filter_by(owner=worker).values(leased_until=0))

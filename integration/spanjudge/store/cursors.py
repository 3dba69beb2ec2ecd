"""How far each source has been read, and which worker reads it."""

import time
from typing import Any

from sqlalchemy import Connection, delete, select, update

from .database import upsert
from .schema import cursors

"""The source under which Phoenix's tail is kept."""
RECEIVED = "otlp"
"""Rows under this source only note which projects have reached a worker's own receiver."""


def load(connection: Connection, source: str, project: str) -> dict[str, Any] | None:
    state: dict[str, Any] | None = connection.scalar(
        select(cursors.c.state).filter_by(source=source, project=project)
    )
    return state


def save(
    connection: Connection, source: str, project: str, state: dict[str, Any], if_unset: bool = False
) -> None:
    connection.execute(
        upsert(connection, cursors)
        .values(source=source, project=project, state=state)
        .on_conflict_do_update(
            index_elements=["source", "project"],
            set_={"state": state},
            where=cursors.c.state.is_(None) if if_unset else None,
        )
    )


def forget(connection: Connection, source: str, project: str) -> None:
    connection.execute(delete(cursors).filter_by(source=source, project=project))


def projects(connection: Connection, source: str) -> list[str]:
    return list(connection.scalars(select(cursors.c.project).filter_by(source=source)))


def lease(connection: Connection, source: str, project: str, owner: str, seconds: float) -> bool:
    """Take or renew the right to read a source, so that several workers read it once."""
    now = time.time()
    connection.execute(
        upsert(connection, cursors).values(source=source, project=project).on_conflict_do_nothing()
    )
    taken = connection.execute(
        update(cursors)
        .filter_by(source=source, project=project)
        .where((cursors.c.owner == owner) | (cursors.c.leased_until < now))
        .values(owner=owner, leased_until=now + seconds)
    )
    return taken.rowcount == 1

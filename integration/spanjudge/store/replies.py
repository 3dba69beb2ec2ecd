"""The stored cache of judges' replies."""

import time

from sqlalchemy import Connection, select

from spanjudge.evaluation.services import current_turn
from spanjudge.evaluation.turn import Origin, storable

from .database import Database, upsert
from .grouping import GroupedCalls
from .schema import replies, traces


class StoredCache:
    """A reply is filed under every trace that used it, so that erasing any of them removes it."""

    def __init__(self, database: Database) -> None:
        self._write = GroupedCalls(database)

    async def get(self, key: str) -> str | None:
        reply = await self._write(_find, key)
        if reply is not None and _origin():
            await self.put(key, reply)
        return reply

    async def put(self, key: str, reply: str) -> None:
        await self._write(_file, key, storable(reply), _origin())


def _origin() -> Origin | None:
    turn = current_turn.get()
    return turn.origin if turn else None


def _find(connection: Connection, key: str) -> str | None:
    newest = select(replies.c.reply).filter_by(key=key).order_by(replies.c.stored_at.desc())
    reply: str | None = connection.scalar(newest.limit(1))
    return reply


def _file(connection: Connection, key: str, reply: str, origin: Origin | None) -> None:
    trace_id, user = (origin.trace_id, origin.user) if origin else ("", None)
    if connection.scalar(select(traces.c.erased).filter_by(trace_id=trace_id)):
        return  # erased while the judge was at work
    values = {"reply": reply, "stored_at": time.time()}
    connection.execute(
        upsert(connection, replies)
        .values(key=key, trace_id=trace_id, user_id=user and user[:500], **values)
        .on_conflict_do_update(index_elements=["key", "trace_id"], set_=values)
    )

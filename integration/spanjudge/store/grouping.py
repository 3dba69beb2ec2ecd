"""Many small writes in one transaction."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection

from .database import Database

Item = TypeVar("Item")
T = TypeVar("T")


class GroupCommit(Generic[Item]):
    """Items that come while a transaction is under way share the next one.

    A commit waits for the disk with its rows locked. One for each judge call would queue every
    call of every worker behind the same row of the budget.
    """

    def __init__(
        self, database: Database, write: Callable[[Connection, list[Item]], Sequence[Any] | None]
    ) -> None:
        """`write` returns one result for each item, or none at all."""
        self._database = database
        self._write = write
        self._waiting: list[tuple[Item, asyncio.Future[Any]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def add(self, item: Item) -> Any:
        """Returns once the item is committed, waiting out a restart of the database."""
        committed = asyncio.get_running_loop().create_future()
        self._waiting.append((item, committed))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._drain())
        return await asyncio.shield(committed)

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                found = await self._database.write_patiently(self._write, [i for i, _ in group])
            except Exception as error:
                for _, committed in group:
                    committed.set_exception(error)
            else:
                for index, (_, committed) in enumerate(group):
                    committed.set_result(found[index] if found else None)


class GroupedCalls:
    """`Database.write_patiently`, for functions that may share a transaction."""

    def __init__(self, database: Database) -> None:
        self._group: GroupCommit[Callable[[Connection], Any]] = GroupCommit(
            database, lambda connection, calls: [call(connection) for call in calls]
        )

    async def __call__(self, work: Callable[..., T], *arguments: Any) -> T:
        result: T = await self._group.add(lambda connection: work(connection, *arguments))
        return result

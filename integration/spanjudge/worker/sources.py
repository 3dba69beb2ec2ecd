"""Reading a backend: the live tail, and a backfill of older traces."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sqlalchemy import Connection

from spanjudge.evaluation.spans import Span
from spanjudge.store import cursors
from spanjudge.store.database import Database

from .intake import Intake, Run
from .logs import log
from .metrics import SPANS


class Tail(Protocol):
    """Call `read`, store the spans together with `state`, and make a new tail if that fails."""

    caught_up: bool

    @property
    def state(self) -> dict[str, Any]: ...

    async def read(self) -> list[Span]: ...


class Source(Protocol):
    """One project in one backend."""

    name: str
    project: str
    label: str
    lease_seconds: float
    """Longer than one read takes."""

    async def present(self) -> dict[str, Any]:
        """The state of a tail that starts now, even if the backend is down."""

    def tail(self, state: dict[str, Any]) -> Tail: ...

    def history(self, since: float, place: Any) -> AsyncIterator[tuple[list[Span], Any, int, int]]:
        """Batches of whole traces, with the place to resume at, the work done and its total."""


class Follower:
    """Tails one source. With several workers, the one that holds the lease does."""

    def __init__(
        self, database: Database, intake: Intake, source: Source, owner: str | None
    ) -> None:
        """With no `owner` it reads whoever holds the lease, which costs only repeated reads."""
        self._database = database
        self._intake = intake
        self._source = source
        self._key = source.name, source.project
        self._owner = owner
        self._tail: Tail | None = None
        self._renew_at = 0.0
        self.caught_up = False

    async def begin(self) -> None:
        """Fix where a new worker starts."""
        if await self._database.read(cursors.load, *self._key):
            return
        state = await self._source.present()
        await self._database.write(cursors.save, *self._key, state, if_unset=True)
        project = self._source.project
        message = f"Project {project!r}: starting at the present. --since scores older traces."
        log(logging.INFO, "tail_began", message, project=project, source=self._source.name)

    async def step(self) -> bool:
        # Taken out until its spans are stored, so that any failure resumes from the saved state.
        tail, self._tail = self._tail, None
        if self._owner and time.monotonic() > self._renew_at:
            lease = (*self._key, self._owner, self._source.lease_seconds)
            if not await self._database.write(cursors.lease, *lease):
                return False
            self._renew_at = time.monotonic() + self._source.lease_seconds / 4
        if tail is None:
            await self.begin()
            state = await self._database.read(cursors.load, *self._key)
            assert state
            tail = self._source.tail(state)
        before = tail.state
        spans = await tail.read()
        if spans or tail.state != before:
            await self._database.write(self._store, spans, tail.state)
            SPANS.labels(self._source.name).inc(len(spans))
        self._tail, self.caught_up = tail, tail.caught_up
        return not tail.caught_up

    def _store(self, connection: Connection, spans: Sequence[Span], state: dict[str, Any]) -> None:
        self._intake.receive(connection, self._source.project, spans)
        cursors.save(connection, *self._key, state)


@dataclass(frozen=True)
class BackfillRequest:
    since: float
    wording: str
    """As the user typed it. The same command again resumes, though "2h" has moved on since."""
    replaces: bool = False


async def read_backfill(
    database: Database,
    intake: Intake,
    source: Source,
    request: BackfillRequest,
    run: Run,
    on_progress: Callable[[int, int], None],
) -> None:
    """Store the project's older turns, with their jobs held until the cost is known."""
    key = f"{source.name}-backfill", source.project
    state = await database.read(cursors.load, *key)
    if not state or state["run"] != run.name:
        state = {"run": run.name, "since": request.since, "place": None}

    def store(connection: Connection, spans: Sequence[Span], state: dict[str, Any]) -> None:
        intake.receive_whole(connection, source.project, spans, run)
        cursors.save(connection, *key, state)

    async for spans, place, done, total in source.history(state["since"], state["place"]):
        await database.write(store, spans, state | {"place": place})
        SPANS.labels("backfill").inc(len(spans))
        on_progress(done, total)
    await database.write(cursors.forget, *key)

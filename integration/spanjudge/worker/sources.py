"""Reading Phoenix: the live tail, and a backfill of older traces."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from spanjudge.evaluation.spans import Span
from spanjudge.phoenix.api import Phoenix
from spanjudge.phoenix.tail import Tail
from spanjudge.store import cursors, inbox
from spanjudge.store.database import Database

from .intake import Intake, Run, has_root
from .logs import log
from .metrics import SPANS

_BACKFILL = "phoenix-backfill"
_LEASE_SECONDS = 8.0


class Follower:
    """Tails one project. With several workers, the one that holds the lease does."""

    def __init__(
        self, database: Database, intake: Intake, phoenix: Phoenix, project: str, owner: str | None
    ) -> None:
        """With no `owner` it reads whoever holds the lease, which costs only repeated reads."""
        self._database = database
        self._intake = intake
        self._phoenix = phoenix
        self._project = project
        self._owner = owner
        self._tail: Tail | None = None
        self._renew_at = 0.0
        self.caught_up = False

    async def begin(self) -> bool:
        """Fix where a new worker starts. Returns True if that was just now."""
        if await self._database.read(cursors.load, cursors.TAILED, self._project):
            return False
        state = await Tail.present(self._phoenix, self._project)
        await self._database.write(
            cursors.save, cursors.TAILED, self._project, state, if_unset=True
        )
        message = (
            f"Project {self._project!r}: starting at the present. --since scores older traces."
        )
        log(logging.INFO, "tail_began", message, project=self._project)
        return True

    async def step(self) -> bool:
        # Taken out until its spans are stored, so that any failure resumes from the saved state.
        tail, self._tail = self._tail, None
        if self._owner and time.monotonic() > self._renew_at:
            lease = (cursors.TAILED, self._project, self._owner, _LEASE_SECONDS)
            if not await self._database.write(cursors.lease, *lease):
                return False
            self._renew_at = time.monotonic() + _LEASE_SECONDS / 4
        if tail is None:
            await self.begin()
            state = await self._database.read(cursors.load, cursors.TAILED, self._project)
            assert state
            tail = Tail(self._phoenix, self._project, state)
        before = tail.state
        spans = await tail.read()
        if spans or tail.state != before:
            await self._database.write(self._store, spans, tail.state)
            SPANS.labels("phoenix").inc(len(spans))
        self._tail, self.caught_up = tail, tail.caught_up
        return not tail.caught_up

    def _store(self, connection: Connection, spans: Sequence[Span], state: dict[str, Any]) -> None:
        self._intake.receive(connection, self._project, spans)
        cursors.save(connection, cursors.TAILED, self._project, state)


@dataclass(frozen=True)
class BackfillRequest:
    since: float
    wording: str
    """As the user typed it. The same command again resumes, though "2h" has moved on since."""
    replaces: bool = False


async def read_backfill(
    database: Database,
    intake: Intake,
    phoenix: Phoenix,
    project: str,
    request: BackfillRequest,
    run: Run,
    on_progress: Callable[[int, int], None],
) -> None:
    """Store the project's older turns, with their jobs held until the cost is known."""
    newest = await phoenix.newest_span(project)
    if newest is None:
        return
    asked = [request.wording, request.replaces, list(intake.evaluators)]
    state = await database.read(cursors.load, _BACKFILL, project)
    if not state or state["asked"] != asked:
        state = {"asked": asked, "since": request.since, "first": None, "next": 0}

    def store(connection: Connection, spans: Sequence[Span], state: dict[str, Any]) -> None:
        intake.receive_whole(connection, project, spans, run)
        cursors.save(connection, _BACKFILL, project, state)

    while state["next"] <= newest[0]:
        page = await phoenix.spans_from(project, state["next"], state["since"])
        if not page.rows:
            break
        groups = inbox.by_trace(span for _, span in page.rows)
        # A page can end or begin in the middle of a trace, even of one whose root it holds.
        whole_page = state["first"] is None and not page.more
        cut = [key for key, group in groups.items() if not (whole_page and has_root(group))]
        groups |= inbox.by_trace(await phoenix.whole_traces(project, cut))
        first = state["first"] or page.rows[0][0]
        state = state | {"first": first, "next": page.rows[-1][0] + 1}
        await database.write(store, [span for group in groups.values() for span in group], state)
        SPANS.labels("backfill").inc(len(page.rows))
        on_progress(min(state["next"], newest[0] + 1) - first, newest[0] + 1 - first)
    await database.write(cursors.forget, _BACKFILL, project)

"""Heartbeats, takeovers and clearing out."""

import logging
import math
import time
from collections.abc import Awaitable, Callable

from spanjudge.settings import Settings
from spanjudge.store import heartbeats, inbox, jobs, privacy
from spanjudge.store.database import Database

from .engine import Engine
from .logs import log


class Housekeeper:
    def __init__(
        self,
        database: Database,
        engine: Engine,
        settings: Settings,
        beat: Callable[[], Awaitable[None]],
    ) -> None:
        self._database = database
        self._engine = engine
        self._settings = settings
        self._beat = beat
        self._last_beat: float | None = None
        self._watching_since = -math.inf

    async def beat(self) -> bool:
        timeout = self._settings.worker.takeover_seconds
        await self._beat()
        now = time.monotonic()
        # After an outage of the database every worker looks dead. Give them time to return.
        if self._last_beat is not None and now - self._last_beat > timeout / 2:
            self._watching_since = now
        self._last_beat = now
        if now - self._watching_since < timeout:
            return False
        if dead := await self._database.read(heartbeats.silent, timeout):
            batches = await self._engine.take_over(dead)
            await self._database.write(heartbeats.leave, dead)
            if batches:
                message = f"Took over {batches} batches from {len(dead)} silent workers"
                log(logging.WARNING, "takeover", message, workers=dead)
        return False

    async def tidy(self) -> bool:
        # In this order: a batch that is active before the workflows are listed has one by then.
        active = await self._database.read(jobs.active_batches)
        if stranded := await self._engine.abandoned(active):
            await self._database.write(jobs.put_back, stranded)
        cleared = [
            await self._engine.prune(),
            await self._database.write(inbox.purge_spans),
            await self._database.write(privacy.expire, self._settings.retention_days),
        ]
        return max(cleared) >= 1000

"""Background loops that outlast any outage."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from spanjudge.evaluation.errors import UnavailableError

from .logs import log, logger

_LONGEST_BACKOFF = 5.0


class Loop:
    """Repeats a step. One that returns True has more to do, and runs again at once."""

    def __init__(self, name: str, step: Callable[[], Awaitable[bool]], pause: float) -> None:
        self.name = name
        self._step = step
        self._pause = pause
        self._woken = asyncio.Event()
        self.error: Exception | None = None
        self.failures = 0
        """In a row."""

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            try:
                busy = await self._step()
            except Exception as error:
                self._report(error)
                await asyncio.sleep(min(0.25 * 2 ** min(self.failures, 8), _LONGEST_BACKOFF))
                continue
            if self.error:
                log(logging.INFO, "recovered", f"{self.name} works again", loop=self.name)
            self.error, self.failures = None, 0
            if busy:
                await asyncio.sleep(0)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause):
                    await self._woken.wait()

    def _report(self, error: Exception) -> None:
        repeated = str(error) == str(self.error)
        self.error, self.failures = error, self.failures + 1
        if repeated:
            return
        if isinstance(error, UnavailableError):
            log(logging.WARNING, "unavailable", f"{self.name}: {error}", loop=self.name)
        else:
            logger.error("%s failed and will be tried again", self.name, exc_info=error)

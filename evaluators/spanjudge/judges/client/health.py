"""Telling an outage from a blip, so that an outage costs one wait and not one for each turn."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .errors import JudgeError

_FAILURES_TO_BE_SURE = 5
_LONGEST_REST = 60.0


class Standing(NamedTuple):
    """How things stood when a request began."""

    suspect: bool
    answers: int


class Health:
    """When a request has used up its retries and no other got an answer meanwhile, the endpoint is
    suspect, and new requests get one try each. The fault may have lain in that request's text, so
    the endpoint counts as down only when several of those fail too. Then requests fail at once,
    but for one probe after each rest. Any answer clears it all.
    """

    def __init__(self, first_rest: float) -> None:
        self._first_rest = self._rest = first_rest
        self.standing = Standing(suspect=False, answers=0)
        self._failures = 0
        self._cause: str | None = None
        self._probe_at = 0.0
        self._paused_until = 0.0
        self._in_flight = 0
        self._news = asyncio.Event()

    async def admit(self) -> None:
        """Return when a request may be sent, or raise if the endpoint is down."""
        while self._cause and self._in_flight:  # any of those may yet prove it well
            await self._news.wait()
        if self._cause and time.monotonic() < self._probe_at:
            raise JudgeError(f"{self._cause} Not sent, as the judge keeps failing.")

    @contextmanager
    def sending(self) -> Iterator[None]:
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._news.set()
            self._news = asyncio.Event()

    async def sit_out_pause(self) -> None:
        while (left := self._paused_until - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)

    def pause(self, seconds: float) -> None:
        """Retry-After speaks to every request, not only to the one that met it."""
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def answered(self) -> None:
        self.standing = Standing(suspect=False, answers=self.standing.answers + 1)
        self._failures, self._cause, self._rest = 0, None, self._first_rest

    def answered_since(self, before: Standing) -> bool:
        return self.standing.answers > before.answers

    def gave_up(self, cause: str, before: Standing, at_least: float) -> None:
        if self.answered_since(before):
            return
        self.standing = self.standing._replace(suspect=True)
        self._failures += before.suspect
        if self._cause or self._failures >= _FAILURES_TO_BE_SURE:
            self.down(cause, at_least)

    def down(self, cause: str, at_least: float) -> None:
        now = time.monotonic()
        if now >= self._probe_at or not self._cause:
            self._probe_at = now + self._rest
            self._rest = min(2 * self._rest, _LONGEST_REST)
        self._probe_at = max(self._probe_at, now + at_least)
        self.standing, self._cause = self.standing._replace(suspect=True), cause
        self._paused_until = 0.0

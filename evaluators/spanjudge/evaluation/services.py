"""What a remote judge needs from outside: a reply cache, a spending cap and a rate limit.

The versions here live in memory. The command line and the worker pass in stored ones.
"""

import asyncio
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from .turn import Turn

DEFAULT_MAX_CALLS = 2_000
DEFAULT_MAX_TOKENS = 5_000_000

current_turn: ContextVar[Turn | None] = ContextVar("spanjudge_turn", default=None)
"""The turn being judged, so that a stored cache knows whose text a reply holds."""

reply_label: ContextVar[str] = ContextVar("spanjudge_reply_label", default="")


@contextmanager
def fresh_replies(label: str | None = None) -> Iterator[None]:
    """Judge past the cache, and leave the usual replies in it as they are.

    Replies are kept under the label, so a repetition that has one can resume without paying twice.
    """
    token = reply_label.set(label or uuid.uuid4().hex)
    try:
        yield
    finally:
        reply_label.reset(token)


class BudgetSpentError(Exception):
    """The next call would pass the cap. The runner reports it as a skip, not as a failure."""


class Cache(Protocol):
    async def get(self, key: str) -> str | None: ...

    async def put(self, key: str, reply: str) -> None: ...


class Budget(Protocol):
    async def reserve(self, tokens: int) -> None:
        """Set aside one call and this many tokens, or raise `BudgetSpentError`."""

    async def settle(self, reserved: int, used: int) -> None:
        """Replace a reservation's tokens by what the call really used."""


class Pacer(Protocol):
    async def wait(self, judge: str, calls_per_minute: float) -> None:
        """Return when this judge may be called again."""


class MemoryCache:
    def __init__(self) -> None:
        self._replies: dict[str, str] = {}

    async def get(self, key: str) -> str | None:
        return self._replies.get(key)

    async def put(self, key: str, reply: str) -> None:
        self._replies[key] = reply


@dataclass
class RunBudget:
    """The cap on one offline run."""

    max_calls: int = DEFAULT_MAX_CALLS
    max_tokens: int = DEFAULT_MAX_TOKENS
    calls: int = 0
    tokens: int = 0

    async def reserve(self, tokens: int) -> None:
        if self.calls >= self.max_calls or self.tokens + tokens > self.max_tokens:
            raise BudgetSpentError(
                f"This run's cap of {self.max_calls:,} calls and {self.max_tokens:,} tokens "
                "is spent."
            )
        self.calls += 1
        self.tokens += tokens

    async def settle(self, reserved: int, used: int) -> None:
        self.tokens += used - reserved


class MemoryPacer:
    def __init__(self) -> None:
        self._free_at: dict[str, float] = {}

    async def wait(self, judge: str, calls_per_minute: float) -> None:
        now = time.monotonic()
        slot = max(now, self._free_at.get(judge, now))
        self._free_at[judge] = slot + 60 / calls_per_minute
        await asyncio.sleep(slot - now)


@dataclass(frozen=True)
class Services:
    cache: Cache = field(default_factory=MemoryCache)
    budget: Budget = field(default_factory=RunBudget)
    pacer: Pacer = field(default_factory=MemoryPacer)

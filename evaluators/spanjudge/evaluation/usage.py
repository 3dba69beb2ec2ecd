"""What judging costs, and how a judge reports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = 0.0
    """In US dollars. None once any call had no known price, so that it never reads as free."""
    cached_calls: int = 0
    """Replies that came from the cache. They are not in `calls` and cost nothing."""
    models: tuple[str, ...] = ()
    """The models that really answered, which an alias or a gateway can change."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.cached_calls + other.cached_calls,
            tuple(dict.fromkeys(self.models + other.models)),
        )


# A context variable, because Ragas and DeepEval stand between the runner and the judge client.
_meter: ContextVar[list[Usage] | None] = ContextVar("spanjudge_usage", default=None)


def record_usage(usage: Usage) -> None:
    """Charge a call to the turn that is being judged."""
    if (entries := _meter.get()) is not None:
        entries.append(usage)


@contextmanager
def metered() -> Iterator[list[Usage]]:
    entries: list[Usage] = []
    token = _meter.set(entries)
    try:
        yield entries
    finally:
        _meter.reset(token)

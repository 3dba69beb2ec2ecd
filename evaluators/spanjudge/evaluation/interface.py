"""An evaluator: one async callable from a turn to an outcome per metric, and who it is."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from .outcomes import DEFAULT_THRESHOLD, Outcome
from .turn import Turn
from .usage import Usage

Judge = Callable[[Turn, tuple[str, ...]], Awaitable[Mapping[str, Outcome]]]


async def _nothing() -> None:
    return None


def _free(turn: Turn, metrics: tuple[str, ...]) -> Usage:
    return Usage()


@dataclass(frozen=True)
class Evaluator:
    name: str
    version: str
    """A digest of everything that can move a score. Make it with `digest`."""
    metrics: tuple[str, ...]
    judge: Judge
    """Called with the metrics that passed the checks in `metrics.screen`. It may raise."""
    kind: Literal["LLM", "CODE"] = "LLM"
    """`LLM` for any model's opinion, `CODE` for a deterministic rule."""
    threshold: float = DEFAULT_THRESHOLD
    concurrency: int = 16
    """How many turns it should be given at a time."""
    estimate: Callable[[Turn, tuple[str, ...]], Usage] = _free
    """What judging this turn would cost, worked out without a call."""
    start: Callable[[], Awaitable[None]] = _nothing
    """Downloads and loads, before the first turn. Its errors stop the run."""
    stop: Callable[[], Awaitable[None]] = _nothing
    """Closes connections. `start` may follow, on another event loop."""


def digest(*parts: object) -> str:
    """A short, stable name for JSON values. Never pass a secret."""
    text = json.dumps(parts, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:12]

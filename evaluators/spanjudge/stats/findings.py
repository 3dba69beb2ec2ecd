"""What change detection reports. This module needs no NumPy, so showing a finding stays quick."""

from dataclasses import dataclass
from typing import Literal

REFUSAL_RATE = "refusal_rate"
"""The one stream in which higher is worse."""
DEFAULT_BUDGET = 0.05
LEARNING = 100
"""The scores that a stream needs before it can alarm."""

Direction = Literal["down", "up"]


@dataclass(frozen=True)
class Level:
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        digits = 3 if self.high - self.low < 0.02 else 2
        return f"{self.mean:.{digits}f} ({self.low:.{digits}f} to {self.high:.{digits}f})"


@dataclass(frozen=True)
class Change:
    kind: Literal["alarm", "recovery", "settled"]
    direction: Direction
    """That of the alarm, also when it ends."""
    worse: bool
    index: int
    """Of the score that decided it, counted from 0 over all that the detector was fed."""
    start: int
    """The index of the first score of `after`."""
    time: float
    began: float
    before: Level
    after: Level


@dataclass(frozen=True)
class Suspect:
    """An attribute's value that goes with a change."""

    attribute: str
    value: str
    share_before: float
    share_after: float
    mean_with: float
    mean_without: float | None
    """Since the change, like `mean_with`. None when hardly any turn lacks the value."""


@dataclass(frozen=True)
class Attribution:
    causes: tuple[str, ...] = ()
    """Of `judge`, `retrieval`, `generation` and `traffic`. Empty when the evidence is weak."""
    evidence: tuple[str, ...] = ()
    suspects: tuple[Suspect, ...] = ()

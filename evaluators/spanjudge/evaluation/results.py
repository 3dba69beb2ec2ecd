"""Outcomes with the turn and the evaluator that they belong to, and their summary."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from .outcomes import REFUSAL, Failed, Outcome, Score, Skipped
from .turn import Turn
from .usage import Usage


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    """An outcome as JSON values. `value` and `passed` are None for all but a score."""
    if isinstance(outcome, Score):
        filled = {k: v for k, v in asdict(outcome).items() if v is not None and v not in ((), {})}
        return {"status": "scored", **filled}
    status = "skipped" if isinstance(outcome, Skipped) else "failed"
    return {"status": status, "value": None, "passed": None, **asdict(outcome)}


@dataclass(frozen=True)
class Judgement:
    """What one evaluator made of one turn."""

    turn: Turn
    evaluator: str
    version: str
    outcomes: Mapping[str, Outcome]
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0

    def rows(self) -> list[dict[str, Any]]:
        """One flat record for each metric."""
        shared: dict[str, Any] = {"version": self.version}
        if self.usage.models:
            shared["models"] = self.usage.models
        if self.turn.group is not None:
            shared["group"] = self.turn.group
        if self.turn.extra:
            shared["extra"] = self.turn.extra
        return [
            {"id": self.turn.id, "evaluator": self.evaluator, "metric": metric}
            | outcome_fields(outcome)
            | shared
            for metric, outcome in self.outcomes.items()
        ]


@dataclass
class Tally:
    """The outcomes of one metric under one evaluator version, counted."""

    scored: int = 0
    passed: int = 0
    total: float = 0.0
    failed: int = 0
    not_applicable: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """Every skip by its code, the not applicable ones included."""

    def add(self, outcome: Outcome) -> None:
        match outcome:
            case Score():
                self.scored += 1
                self.passed += bool(outcome.passed)
                self.total += outcome.value
            case Skipped():
                self.skipped[outcome.code] += 1
                self.not_applicable += outcome.not_applicable
            case Failed():
                self.failed += 1

    @property
    def judged(self) -> int:
        return self.scored + self.not_applicable

    @property
    def mean(self) -> float | None:
        return self.total / self.scored if self.scored else None

    @property
    def pass_rate(self) -> float | None:
        return self.passed / self.scored if self.scored else None

    @property
    def coverage(self) -> float | None:
        """The share that got a score, among the turns that had something to judge."""
        due = self.scored + self.failed + self.skipped.total() - self.not_applicable
        return self.scored / due if due else None

    @property
    def refusal_rate(self) -> float | None:
        return self.skipped[REFUSAL.code] / self.judged if self.judged else None

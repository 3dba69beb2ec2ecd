"""Outcomes with the turn and the evaluator that they belong to, and their summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from .diagnosis import Cause, diagnose
from .extraction.skips import REASONS
from .interface import Evaluator
from .outcomes import REFUSAL, Claim, Failed, Outcome, Score, Skipped
from .turn import Turn, storable
from .usage import Usage

_ANSWER_UNREAD = {*REASONS, "too_large", "no_text"}


def outcome_status(outcome: Outcome) -> str:
    if isinstance(outcome, Score):
        return "scored"
    return "skipped" if isinstance(outcome, Skipped) else "failed"


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    """An outcome as JSON values. `value` and `passed` are None for all but a score."""
    filled = {k: v for k, v in vars(outcome).items() if v is not None and v not in ((), {})}
    fields = {"status": outcome_status(outcome), "value": None, "passed": None} | filled
    # Whatever an evaluator put in its details, printing or storing them must not fail.
    plain: dict[str, Any] = to_jsonable_python(
        _encodable(fields), inf_nan_mode="null", bytes_mode="base64", fallback=_plain
    )
    return plain


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, Claim):
        return _encodable(vars(value))
    if isinstance(value, Mapping):
        return {storable(str(key)): _encodable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(inner) for inner in value]
    return value


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


@dataclass(frozen=True)
class Judgement:
    """What one evaluator made of one turn."""

    turn: Turn
    evaluator: str
    version: str
    outcomes: Mapping[str, Outcome]
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    cause: Cause | None = None
    dropped: Outcome | None = None
    """The relevance of `diagnosis.dropped_documents`, where the cause depended on it."""

    def rows(self) -> list[dict[str, Any]]:
        """One flat record for each metric."""
        shared: dict[str, Any] = {"version": self.version, "cause": self.cause and self.cause.value}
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
    readable: float = 1.0
    """The share of traces that were not too damaged to give a turn, where those have no outcome."""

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
    def mean(self) -> float | None:
        return self.total / self.scored if self.scored else None

    @property
    def pass_rate(self) -> float | None:
        return self.passed / self.scored if self.scored else None

    @property
    def coverage(self) -> float | None:
        """The share that got a score, among the turns that had something to judge."""
        due = self.scored + self.failed + self.skipped.total() - self.not_applicable
        return self.readable * self.scored / due if due else None

    def figures(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "coverage": self.coverage,
            "pass_rate": self.pass_rate,
            "refusal_rate": self.refusal_rate,
            "scored": self.scored,
            "skipped": dict(self.skipped),
            "failed": self.failed,
        }

    @property
    def refusal_rate(self) -> float | None:
        """Among all answers, judged or not: a refusal is recognised even when no judge is asked."""
        skips = sum(count for code, count in self.skipped.items() if code not in _ANSWER_UNREAD)
        answers = self.scored + self.failed + skips
        return self.skipped[REFUSAL.code] / answers if answers else None


MetricKey = tuple[str, str, str]
"""Evaluator, version and metric. Versions are never pooled."""


def tally(judgements: Iterable[Judgement]) -> dict[MetricKey, Tally]:
    tallies: dict[MetricKey, Tally] = defaultdict(Tally)
    for judgement in judgements:
        for metric, outcome in judgement.outcomes.items():
            tallies[judgement.evaluator, judgement.version, metric].add(outcome)
    return dict(tallies)


def unjudged(turn_id: str, evaluator: Evaluator, outcome: Outcome) -> Judgement:
    """Stands for an item that never reached the judge, so that coverage counts it."""
    outcomes = dict.fromkeys(evaluator.metrics, outcome)
    turn = Turn(id=turn_id)
    cause = diagnose(turn, outcomes)
    return Judgement(turn, evaluator.name, evaluator.version, outcomes, cause=cause)

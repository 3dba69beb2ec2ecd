"""What judging one metric can come to. Only a `Score` is ever a number."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Claim:
    """One statement of the answer, with the verdict on it."""

    text: str
    verdict: Literal["supported", "unsupported", "contradicted"]
    evidence: str = ""
    """The passage that comes closest to supporting it."""
    context: int | None = None
    """The index in `Turn.contexts` of the context that holds the evidence."""
    support: float | None = None
    """The probability that it is supported, from judges that have one."""


@dataclass(frozen=True)
class Score:
    """A finite value from 0 to 1. Higher is better."""

    value: float
    reason: str = ""
    passed: bool | None = None
    """The evaluator's verdict. Left out, it is the value against the evaluator's threshold."""
    risk: float | None = None
    """The probability that the answer holds any unsupported claim."""
    claims: tuple[Claim, ...] = ()
    context_scores: tuple[float, ...] = ()
    """One value for each of `Turn.contexts`, in that order."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Anything else worth keeping, as JSON values. It may quote the turn."""

    def __post_init__(self) -> None:
        for number in (self.value, *self.context_scores, self.risk or 0.0):
            if not 0 <= number <= 1:  # NaN fails both comparisons
                raise ValueError(f"A score must lie between 0 and 1, not {number!r}")
        # NumPy's numbers and booleans are not JSON.
        object.__setattr__(self, "value", float(self.value))
        object.__setattr__(self, "context_scores", tuple(map(float, self.context_scores)))
        if self.risk is not None:
            object.__setattr__(self, "risk", float(self.risk))
        if self.passed is not None:
            object.__setattr__(self, "passed", bool(self.passed))


@dataclass(frozen=True)
class Skipped:
    """No score, on purpose."""

    reason: str
    code: str = "other"
    """A short name under which such skips are counted, such as `refusal` or `budget`."""
    not_applicable: bool = False
    """True when there was nothing to judge. Every other skip counts against coverage."""


@dataclass(frozen=True)
class Failed:
    """No score, because judging went wrong."""

    reason: str


Outcome = Score | Skipped | Failed

REFUSAL = Skipped("The answer declines to answer.", "refusal", not_applicable=True)
NO_CLAIMS = Skipped("The answer states nothing to check.", "no_claims", not_applicable=True)


def describe_unsupported(claims: tuple[Claim, ...]) -> str:
    """The explanation of a faithfulness score, in the same words for every judge."""
    lacking = [claim for claim in claims if claim.verdict != "supported"]
    lines = [f"{len(claims) - len(lacking)} of {len(claims)} claims are supported."]
    for claim in lacking:
        lines.append(f'{claim.verdict.capitalize()}: "{claim.text}"')
        if claim.evidence and claim.context is not None:
            lines.append(f'  Closest evidence (context {claim.context + 1}): "{claim.evidence}"')
    return "\n".join(lines)

"""From the signals on each claim to probabilities, and to verdicts that agree with them."""

import math
from collections.abc import Sequence

from spanjudge.evaluation.outcomes import Claim

from .calibration import Calibration, sigmoid
from .support import Finding

# Claims fail together more often than chance has it. So their hazards add up as a norm that lies
# between the sum, which fails every long answer, and the worst claim alone.
_NORM = 1.25
_CLOSE_COPY = 0.75
_FAULTS = ("baseless", "altered", "unrelated")


def doubt(finding: Finding, calibration: Calibration) -> float:
    """The probability that a claim of an answer is not supported."""
    heads, signals = calibration.heads, finding.signals
    if finding.form == "sentence":
        fitted = 1 - math.prod(1 - heads[fault](signals) for fault in _FAULTS)
    elif finding.form == "reply":
        fitted = heads["wrong_reply"](signals)
    else:
        return 1 - _agreement(finding)
    # NLI is poor at numbers, and in a close copy a changed one needs no second opinion.
    swapped = signals["number_swapped"]
    return max(fitted, swapped) if swapped >= _CLOSE_COPY else fitted


def presence(finding: Finding, calibration: Calibration) -> float:
    """The probability that a key point is stated. Unlike a claim, it gets no benefit of doubt."""
    if finding.form in ("yes", "no"):
        return _agreement(finding)
    return calibration.heads[f"stated_{finding.form}"](finding.signals)


def _agreement(finding: Finding) -> float:
    # Too few labelled cases exist to fit this. Halving the log-odds tempers NLI's confidence.
    return sigmoid(finding.signals["entailment" if finding.form == "yes" else "contradiction"] / 2)


def risk_of(doubts: Sequence[float]) -> float:
    """The probability that any claim is unsupported. It is never below the worst claim's."""
    hazards = [-math.log(max(1 - each, 1e-9)) for each in doubts]
    return 1 - math.exp(-(sum(hazard**_NORM for hazard in hazards) ** (1 / _NORM)))


def claims_of(
    findings: Sequence[Finding], doubts: Sequence[float], limit: float
) -> tuple[Claim, ...]:
    """Name the most doubtful claims, until the rest of the answer would pass."""
    ranked = sorted(range(len(doubts)), key=doubts.__getitem__)
    while ranked and risk_of([doubts[index] for index in ranked]) >= limit:
        ranked.pop()
    return tuple(
        Claim(
            finding.text,
            "supported"
            if index in ranked
            else "contradicted"
            if _conflicts(finding)
            else "unsupported",
            finding.evidence.closest.text,
            finding.evidence.closest.context,
            1 - doubts[index],
        )
        for index, finding in enumerate(findings)
    )


def _conflicts(finding: Finding) -> bool:
    """NLI also calls an unrelated statement a contradiction, so its word alone is not enough."""
    signals = finding.signals
    if finding.form == "reply":
        return signals["reader_disagrees"] > 0.7
    against = signals["entailment" if finding.form == "no" else "contradiction"] > 0
    edited = max(signals[each] for each in ("negation_flipped", "number_swapped", "name_swapped"))
    return edited > 0.6 or (against and signals["absent_share"] <= 0.4)

"""From a library's number and the verdicts behind it to a `Score`."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace

from spanjudge.evaluation.outcomes import Claim, Score, Skipped, describe_unsupported
from spanjudge.evaluation.turn import Context, Turn


class NothingToJudgeError(Exception):
    """Stops a library that would go on to give a number for an empty list."""

    def __init__(self, skipped: Skipped) -> None:
        super().__init__(skipped.reason)
        self.skipped = skipped


@dataclass(frozen=True)
class Verdict:
    subject: str
    """What was judged. Empty where the library's reply does not tell."""
    good: bool
    why: str = ""


def checked(value: float) -> float:
    """The library's value, less the epsilon of its divisions: 0.49999999995 must pass at 0.5."""
    if math.isfinite(value) and math.isclose(value, round(value, 4), abs_tol=1e-7):
        value = round(value, 4) or 0.0  # never -0.0
    if not 0 <= value <= 1:
        raise ValueError(f"The library gave {value}, which is not a score from 0 to 1.")
    return value


def from_verdicts(value: float, verdicts: Sequence[Verdict], finding: str) -> Score:
    """`finding` ends the sentence "3 of 5 ...". The verdicts that count against it follow."""
    lines = [f"{sum(verdict.good for verdict in verdicts)} of {len(verdicts)} {finding}."]
    return _with_verdicts(Score(value, "\n".join(lines + _objections(verdicts))), verdicts)


def from_claims(value: float, claims: Sequence[Claim], whys: Sequence[str]) -> Score:
    verdicts = [
        Verdict(claim.text, claim.verdict == "supported", why)
        for claim, why in zip(claims, whys, strict=True)
    ]
    said = [f"The judge: {each.why}" for each in verdicts if each.why and not each.good]
    reason = "\n".join([describe_unsupported(tuple(claims)), *said])
    return _with_verdicts(Score(value, reason, claims=tuple(claims)), verdicts)


def from_context_verdicts(value: float, marks: Sequence[tuple[bool, str]], finding: str) -> Score:
    verdicts = [Verdict(f"Context {n}", good, why) for n, (good, why) in enumerate(marks, 1)]
    marked = tuple(float(verdict.good) for verdict in verdicts)
    return replace(from_verdicts(value, verdicts, finding), context_scores=marked)


def noted(score: Score, note: str) -> Score:
    return replace(score, reason=f"{score.reason}\n{note}".strip())


async def best_context(turn: Turn, rate: Callable[[Turn], Awaitable[Score]]) -> Score:
    """Context relevance: `rate` gets the turn with one context at a time, and the best counts."""

    async def alone(context: Context) -> Score:
        if not context.text.strip():
            return Score(0.0, "It is empty.")
        return await rate(turn.model_copy(update={"contexts": (context,)}))

    scores = await asyncio.gather(*map(alone, turn.contexts))
    values = tuple(score.value for score in scores)
    best = values.index(max(values))
    return Score(
        values[best],
        f"Context {best + 1} of {len(values)} is the most relevant. {scores[best].reason}",
        context_scores=values,
        details={"context_reasons": [score.reason for score in scores]},
    )


def _objections(verdicts: Sequence[Verdict]) -> list[str]:
    against = [[each.subject, each.why] for each in verdicts if not each.good]
    return [f"Against: {' — '.join(filter(None, parts))}" for parts in against if any(parts)]


def _with_verdicts(score: Score, verdicts: Sequence[Verdict]) -> Score:
    return replace(score, details={"verdicts": [asdict(verdict) for verdict in verdicts]})

"""The six metrics, from the models' signals and the fitted weights."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from spanjudge.evaluation.outcomes import (
    NO_CLAIMS,
    Outcome,
    Score,
    Skipped,
    describe_unsupported,
)
from spanjudge.evaluation.refusals import is_refusal
from spanjudge.evaluation.turn import Turn
from spanjudge.judges.claims import split_claims

from .calibration import Calibration
from .evidence import Sources, chunks
from .panel import Panel
from .reference import average_precision, find_points, points_of, spelled_out
from .relevance import answer_signals, context_signals, wordings
from .replies import as_reply, polarity
from .support import Finding, examine, reply_signals
from .verdicts import claims_of, doubt, presence, risk_of
from .words import bare

MAX_STATEMENTS = 500
MAX_COMPARISONS = 5_000

_PLAINLY_RELEVANT = 0.95
_NO_POINTS = Skipped("The reference states nothing to look for.", "no_claims", not_applicable=True)


def claims_in(turn: Turn) -> list[str]:
    return [part for claim in split_claims(turn.answer) for part in chunks(claim)]


def seen(turn: Turn) -> list[str]:
    return [context.seen for context in turn.contexts]


def _too_many(count: int, what: str, limit: int) -> Skipped:
    return Skipped(f"The turn has {count:,} {what}; the limit is {limit:,}.", "too_large")


@dataclass(frozen=True)
class Judge:
    panel: Panel
    calibration: Calibration

    def faithfulness(self, turn: Turn) -> Outcome:
        if not (texts := claims_in(turn)):
            return NO_CLAIMS
        if len(texts) > MAX_STATEMENTS:
            return _too_many(len(texts), "claims", MAX_STATEMENTS)
        findings = examine(self.panel, texts, Sources(seen(turn)), turn.query or turn.question)
        doubts = [doubt(finding, self.calibration) for finding in findings]
        risk, limit = risk_of(doubts), self.calibration.risk_limit
        claims = claims_of(findings, doubts, limit)
        unsure = self._unsure("faithfulness", [risk]) or findings[-1].form in ("yes", "no")
        return Score(
            1 - fmean(doubts),
            describe_unsupported(claims),
            passed=risk < limit,
            risk=risk,
            claims=claims,
            details={"unsure": unsure},
        )

    def answer_relevance(self, turn: Turn) -> Outcome:
        if not split_claims(turn.answer) and not split_claims(turn.question):
            return NO_CLAIMS  # small talk, answered with small talk
        questions, answer = wordings(turn), bare(turn.answer)
        reply = as_reply(answer)
        signals = answer_signals(self.panel, questions, reply or answer)
        value = self.calibration.heads["relevant_reply" if reply else "relevant_answer"](signals)
        if turn.contexts and value < _PLAINLY_RELEVANT and not signals["echoes"]:
            # An answer may share no word with its question. It is to the point all the same if it
            # holds what the contexts give as the answer.
            evidence = Sources(seen(turn)).find(f"{questions[-1]} {answer}")
            read = reply_signals(self.panel, questions[-1], reply or answer, evidence)
            value += (_PLAINLY_RELEVANT - value) * read["reader_confirms"]
        if value >= 0.5:
            reason = "The answer addresses the question."
        elif signals["echoes"]:
            reason = "The answer only repeats the question."
        else:
            reason = "The answer does not seem to address the question."
        return Score(value, reason, details={"unsure": self._unsure("answer_relevance", [value])})

    def context_relevance(self, turn: Turn) -> Outcome:
        if len(turn.contexts) > MAX_COMPARISONS:
            return _too_many(len(turn.contexts), "contexts", MAX_COMPARISONS)
        signals = context_signals(self.panel, wordings(turn), seen(turn))
        scores = tuple(map(self.calibration.heads["relevant_context"], signals))
        best = max(scores)
        return Score(
            best,
            f"{sum(score >= 0.5 for score in scores)} of {len(scores)} contexts help to answer "
            f"the question. The best is context {scores.index(best) + 1}.",
            context_scores=scores,
            details={"unsure": self._unsure("context_relevance", [best])},
        )

    def context_recall(self, turn: Turn) -> Outcome:
        if skipped := self._screen_points(turn):
            return skipped
        return self._share_found(find_points(self.panel, turn, seen(turn)), "in the contexts")

    def correctness(self, turn: Turn) -> Outcome:
        points = points_of(turn)
        if points and is_refusal(" ".join(points)):
            declines = is_refusal(turn.answer)
            reason = "declines too" if declines else "does not"
            return Score(float(declines), f"The reference declines, and the answer {reason}.")
        if skipped := self._screen_points(turn):
            return skipped
        if len(points) == 1 and (same := _same_reply(points[0], turn.answer)) is not None:
            return Score(
                float(same), f"The answer {'is' if same else 'contradicts'} the reference."
            )
        return self._share_found(
            find_points(self.panel, turn, [spelled_out(turn)]), "in the answer"
        )

    def context_precision(self, turn: Turn) -> Outcome:
        if skipped := self._screen_points(turn):
            return skipped
        if (pairs := len(points_of(turn)) * len(turn.contexts)) > MAX_COMPARISONS:
            return _too_many(pairs, "pairs of a key point and a context", MAX_COMPARISONS)
        scores = [
            max(presence(each, self.calibration) for each in find_points(self.panel, turn, [text]))
            for text in seen(turn)
        ]
        # A point that takes two contexts is stated by neither alone.
        for finding in find_points(self.panel, turn, seen(turn)):
            holder = finding.evidence.closest.context
            if max(scores) < 0.5 <= (together := presence(finding, self.calibration)):
                scores[holder] = together
        useful = [score >= 0.5 for score in scores]
        ranks = ", ".join(str(rank) for rank, hit in enumerate(useful, start=1) if hit)
        return Score(
            average_precision(useful),
            f"Contexts that support the reference: {ranks or 'none'} (of {len(scores)}).",
            context_scores=tuple(scores),
            details={"unsure": self._unsure("key_points", scores)},
        )

    def _screen_points(self, turn: Turn) -> Skipped | None:
        points = points_of(turn)
        if not points or is_refusal(" ".join(points)):
            return _NO_POINTS
        if len(points) > MAX_STATEMENTS:
            return _too_many(len(points), "key points", MAX_STATEMENTS)
        return None

    def _share_found(self, findings: Sequence[Finding], where: str) -> Score:
        chances = [presence(finding, self.calibration) for finding in findings]
        missing = [f.text for f, chance in zip(findings, chances, strict=True) if chance < 0.5]
        found = len(findings) - len(missing)
        lines = [f"{found} of {len(findings)} key points are {where}."]
        return Score(
            found / len(findings),
            "\n".join(lines + [f'Missing: "{point}"' for point in missing]),
            details={"missing": missing, "unsure": self._unsure("key_points", chances)},
        )

    def _unsure(self, band: str, probabilities: Sequence[float]) -> bool:
        low, high = self.calibration.unsure[band]
        return any(low < each < high for each in probabilities)


def _same_reply(point: str, answer: str) -> bool | None:
    """Whether the answer matches the reference, where that needs no model."""
    if point.strip(" .").casefold() == answer.strip(" .\n").casefold():
        return True
    expected, given = polarity(point), polarity(re.split("[,.!]", answer, maxsplit=1)[0])
    return None if expected is None or given is None else expected == given

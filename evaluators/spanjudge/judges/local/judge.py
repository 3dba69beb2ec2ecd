"""The metrics, from the models' signals and the fitted weights."""

from dataclasses import dataclass

from spanjudge.evaluation.outcomes import NO_CLAIMS, Claim, Outcome, Score, describe_unsupported
from spanjudge.evaluation.turn import Turn
from spanjudge.judges.claims import split_claims

from .calibration import Calibration
from .evidence import Sources
from .panel import Panel
from .relevance import relevance_signals, wordings
from .support import examine


@dataclass(frozen=True)
class Judge:
    panel: Panel
    calibration: Calibration

    def faithfulness(self, turn: Turn) -> Outcome:
        if not (texts := split_claims(turn.answer)):
            return NO_CLAIMS
        sources = Sources([context.seen for context in turn.contexts])
        findings = examine(self.panel.entailer, texts, sources, turn.question)
        doubts = [self.calibration.heads["baseless"](each.signals) for each in findings]
        claims = tuple(
            Claim(
                f.text,
                "unsupported" if d >= 0.5 else "supported",
                f.evidence.closest.text,
                f.evidence.closest.context,
                1 - d,
            )
            for f, d in zip(findings, doubts, strict=True)
        )
        value = 1 - sum(doubts) / len(doubts)
        return Score(value, describe_unsupported(claims), max(doubts) < 0.5, max(doubts), claims)

    def context_relevance(self, turn: Turn) -> Outcome:
        texts = [context.seen for context in turn.contexts]
        signals = relevance_signals(self.panel.reranker, self.panel.reader, wordings(turn), texts)
        scores = tuple(map(self.calibration.heads["context"], signals))
        useful = sum(score >= 0.5 for score in scores)
        return Score(
            max(scores), f"{useful} of {len(scores)} contexts help.", context_scores=scores
        )

    def answer_relevance(self, turn: Turn) -> Outcome:
        [signals] = relevance_signals(
            self.panel.reranker, self.panel.reader, wordings(turn), [turn.answer]
        )
        return Score(self.calibration.heads["answer"](signals))

"""From Ragas' bare number to a score with a reason, out of the replies that led to it."""

from collections.abc import Sequence
from typing import Any

from spanjudge.evaluation.outcomes import Claim, Score, Skipped

from ..scores import (
    NothingToJudgeError,
    Verdict,
    checked,
    from_claims,
    from_context_verdicts,
    from_verdicts,
)
from .catalogue import METRICS

_NO_QUOTES = Skipped("The answer quotes nothing.", "no_claims", not_applicable=True)


def explain(metric: str, raw: float, reason: str, replies: Sequence[Any]) -> Score:
    """`raw` and `reason` are Ragas' own. Few of its metrics give a reason."""
    if metric.startswith("rubrics_"):
        return Score(checked((raw - 1) / 4), f"Rated {raw:g} on a scale from 1 to 5. {reason}")
    if METRICS[metric].embeds and -1 <= raw < 0:
        return Score(0.0, f"Ragas' value is {raw:.2f}: a cosine below 0 counts as 0.")
    value = checked(raw)
    match metric:
        case "faithfulness":
            marks = replies[-1].statements
            claims = [
                Claim(m.statement, "supported" if m.verdict else "unsupported") for m in marks
            ]
            return from_claims(value, claims, [mark.reason for mark in marks])
        case "answer_relevance" if replies[0].noncommittal:
            return Score(value, "The judge finds the answer noncommittal, which Ragas scores 0.")
        case "answer_relevance":
            reading = f'The answer reads as a reply to: "{replies[0].question}"'
            return Score(value, f"{reading}\nThat is {value:.2f} similar to the question.")
        case "context_precision" | "context_utilization":
            goal = "reference" if metric == "context_precision" else "answer"
            marks = [(bool(reply.verdict), reply.reason) for reply in replies]
            return from_context_verdicts(value, marks, f"contexts help to reach the {goal}")
        case "context_recall":
            found = replies[0].classifications
            verdicts = [Verdict(m.statement, bool(m.attributed), m.reason) for m in found]
            return from_verdicts(value, verdicts, "statements of the reference are in the contexts")
        case "correctness" | "factual_correctness":
            marks = [mark for reply in replies for mark in getattr(reply, "statements", ())]
            verdicts = [Verdict(mark.statement, bool(mark.verdict), mark.reason) for mark in marks]
            return from_verdicts(value, verdicts, "claims of answer and reference are in the other")
        case "answer_correctness":
            sorted_ = replies[-1]
            verdicts = [Verdict(each.statement, True, each.reason) for each in sorted_.TP]
            verdicts += [Verdict(m.statement, False, m.reason) for m in sorted_.FP + sorted_.FN]
            return from_verdicts(value, verdicts, "statements are in both answer and reference")
        case "context_relevance" if not replies:
            return Score(value, "It only repeats the question.")
        case "context_relevance" | "response_groundedness" | "answer_accuracy":
            top = 4 if metric == "answer_accuracy" else 2
            first, second = (reply.rating for reply in replies)
            return Score(value, f"Ragas' two prompts rate it {first} and {second} out of {top}.")
        case "noise_sensitivity":
            return Score(
                checked(1 - value),
                f"{value:.0%} of the answer's claims are wrong ones taken from the contexts. "
                "Lower is better in Ragas, so this score is 1 minus its value.",
            )
        case "quoted_spans_alignment" if reason.startswith("No quoted spans"):
            raise NothingToJudgeError(_NO_QUOTES)
    return Score(value, reason or f"Ragas' {METRICS[metric].cls} is {value:.2f}.")

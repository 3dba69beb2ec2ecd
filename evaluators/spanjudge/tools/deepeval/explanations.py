"""From a finished DeepEval metric to a score with a reason, out of the verdicts that it holds."""

from typing import Any, Literal

from spanjudge.evaluation.outcomes import Claim, Score
from spanjudge.evaluation.turn import Turn

from .. import inputs
from ..scores import Verdict, checked, from_claims, from_context_verdicts, from_verdicts, noted
from .catalogue import METRICS
from .replies import judged

_CLAIM_VERDICTS: dict[str, Literal["supported", "unsupported", "contradicted"]] = {
    "yes": "supported",
    "borderline": "unsupported",
    "no": "contradicted",
}


def explain(name: str, metric: Any, turn: Turn, lenient: bool) -> Score:
    score = _from_verdicts(name, metric, turn, checked(metric.score))
    if lenient and (count := sum(each.verdict == "borderline" for each in metric.verdicts)):
        score = noted(score, f"DeepEval's own setting counts {count} borderline verdicts as good.")
    return noted(score, metric.reason or "")


def _from_verdicts(name: str, metric: Any, turn: Turn, value: float) -> Score:
    entry = METRICS[name]
    match name:
        case "faithfulness":
            pairs = zip(metric.claims, metric.verdicts, strict=True)
            claims = [Claim(text, _CLAIM_VERDICTS[each.verdict]) for text, each in pairs]
            return from_claims(value, claims, [each.reason or "" for each in metric.verdicts])
        case "summarization":
            parts = ", ".join(f"{k.lower()} {v:.2f}" for k, v in metric.score_breakdown.items())
            return Score(value, f"The lower of: {parts}.")
        case "role_adherence":
            strays = [each.reason for each in metric.out_of_character_verdicts.verdicts]
            return Score(value, "\n".join([f"Replies out of role: {len(strays)}.", *strays]))
        case _ if not entry.finding:
            return Score(value, "" if metric.reason else f"DeepEval's {entry.cls} is {value:.2f}.")
        case _ if entry.if_none and not metric.verdicts:
            return Score(value, f"The judge found no {entry.if_none} in the answer.")
    given = metric.verdicts_list[0].verdicts if name == "context_relevance" else metric.verdicts
    marks = [(each.verdict == entry.good, each.reason or "") for each in given]
    if entry.judges == "contexts":
        return from_context_verdicts(value, marks, entry.finding)
    subjects = _subjects(name, metric, turn, given)
    verdicts = [Verdict(subject, *mark) for subject, mark in zip(subjects, marks, strict=True)]
    return from_verdicts(value, verdicts, entry.finding)


def _subjects(name: str, metric: Any, turn: Turn, given: list[Any]) -> list[str]:
    if METRICS[name].judges:
        return judged(name, metric, turn)
    if name == "conversation_completeness":
        return list(metric.user_intentions)
    if name == "context_recall" and len(known := inputs.reference_statements(turn)) == len(given):
        return known
    return [getattr(each, "statement", "") for each in given]

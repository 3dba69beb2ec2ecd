"""What each of DeepEval's prompts must get back. DeepEval itself takes a list of any length."""

from typing import Any

from pydantic import BaseModel

from spanjudge.evaluation.outcomes import NO_CLAIMS, Skipped
from spanjudge.evaluation.turn import Turn

from .. import inputs
from ..forms import Form, Reply, entries
from ..scores import NothingToJudgeError
from .catalogue import METRICS

_NO_OPINIONS = Skipped("The answer voices no opinion to check.", "no_claims", not_applicable=True)


def form_of(name: str, model: type[Reply], metric: Any, turn: Turn) -> Form[Reply]:
    """`metric` is the running metric object, which holds the replies so far."""
    judges = METRICS[name].judges
    contexts = "\n".join(inputs.contexts(turn))
    match list(model.model_fields):
        case [field] if field == judges:
            return Form(model, covers=turn.answer)
        case ["verdicts"] if judges:
            return Form(model, count=len(judged(name, metric, turn)))
        case ["verdicts"] if name == "context_recall":
            fewest = len(inputs.reference_statements(turn))
            return Form(model, fewest=fewest, covers=inputs.reference(turn))
        case ["verdicts"] if name == "role_adherence":  # it lists only the replies out of role
            said = enumerate(inputs.messages(turn))
            return Form(model, choices={"index": [n for n, m in said if m.role == "assistant"]})
        case ["verdicts" | "truths"]:
            return Form(model, fewest=1, covers=contexts)
        case ["answers"]:
            count = len(metric.assessment_questions)
            return Form(model, count=count, choices={"answers": ("yes", "no")})
        case ["questions" | "steps" | "intentions" | "qa_pairs"]:
            return Form(model, fewest=1)
        case ["reason", "score"]:
            low, high = metric.score_range
            return Form(model, choices={"score": range(high, low - 1, -1)})
    return Form(model)


def judged(name: str, metric: Any, turn: Turn) -> list[str]:
    """The things that get a verdict each, in order."""
    judges = METRICS[name].judges
    return inputs.contexts(turn) if judges == "contexts" else getattr(metric, judges)


def check_reply(name: str, reply: BaseModel) -> None:
    """Stop where the answer splits into nothing. DeepEval would go on to a perfect score."""
    entry = METRICS[name]
    if entry.judges in type(reply).model_fields and not entries(reply) and not entry.if_none:
        raise NothingToJudgeError(_NO_OPINIONS if entry.judges == "opinions" else NO_CLAIMS)

"""What each of Ragas' prompts must get back. Ragas itself takes any list and any integer."""

from typing import Any

from pydantic import BaseModel

from spanjudge.evaluation.outcomes import NO_CLAIMS, Skipped
from spanjudge.evaluation.turn import Turn

from .. import inputs
from ..forms import Form, Reply, entries
from ..scores import NothingToJudgeError

_BINARY = {"verdict": (1, 0), "attributed": (1, 0), "noncommittal": (0, 1)}
_SPLITS = ("StatementGeneratorOutput", "ClaimDecompositionOutput", "EntitiesList")
_BARE_REFERENCE = Skipped("The judge found nothing to check in the reference.", "bare_reference")


def form_of(metric: str, model: type[Reply], data: Any, turn: Turn) -> Form[Reply]:
    """`data` is what Ragas filled the prompt from."""
    match model.__name__:
        case name if name in _SPLITS:
            text = next(
                vars(data)[key] for key in ("answer", "text", "response") if key in vars(data)
            )
            return Form(model, covers=text)
        case "NLIStatementOutput" | "StatementFaithfulnessOutput":
            return Form(model, count=len(data.statements), choices=_BINARY)
        case "ContextRecallOutput":
            fewest = len(inputs.reference_statements(turn))
            return Form(model, fewest=fewest, choices=_BINARY, covers=data.answer)
        case "ClassificationWithReason":
            return Form(model, fewest=len(data.answer))
        case "AnswerRelevanceOutput":
            return Form(model, choices=_BINARY, check=_has_question)
        case "AnswersGenerated":
            return Form(model, count=len(data.questions), choices={"answers": ("1", "0")})
        case "TopicClassificationOutput":
            return Form(model, count=len(data.topics))
        case "ExtractedKeyphrases" | "QuestionsGenerated":
            return Form(model, fewest=1, covers=data.text)
        case "TopicExtractionOutput":
            return Form(model, fewest=1)
    ratings = (4, 2, 0) if metric == "answer_accuracy" else (2, 1, 0)
    return Form(model, choices={**_BINARY, "rating": ratings, "score": (5, 4, 3, 2, 1)})


def _has_question(reply: Any) -> None:
    if not reply.question.strip() and not reply.noncommittal:
        raise ValueError("the question is blank")


def check_reply(metric: str, reply: BaseModel, form: Form[Any], turn: Turn) -> None:
    """Stop where a text splits into nothing. Ragas would go on to NaN, 0 or 1."""
    if type(reply).__name__ not in _SPLITS or entries(reply):
        return
    of_reference = form.covers == inputs.reference(turn)
    if of_reference and form.covers != turn.answer:
        raise NothingToJudgeError(_BARE_REFERENCE)
    # Contexts without entities recall none, and an answer without claims states no key point.
    if of_reference or metric not in ("context_entity_recall", "correctness"):
        raise NothingToJudgeError(NO_CLAIMS)

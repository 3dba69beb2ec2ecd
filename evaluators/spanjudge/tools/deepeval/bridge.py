"""Runs one DeepEval metric on one turn, with our exchange as its model."""

from typing import Any

from deepeval import metrics, test_case
from deepeval.metrics import community
from deepeval.metrics.g_eval import Rubric
from deepeval.models import DeepEvalBaseLLM

from spanjudge.evaluation.errors import unknown
from spanjudge.evaluation.metrics import Need, lacking
from spanjudge.evaluation.outcomes import Score
from spanjudge.evaluation.turn import Turn

from .. import inputs
from ..exchange import Exchange
from ..forms import Reply
from ..scores import NothingToJudgeError, best_context
from ..tool import Options, check_options, parameters
from .catalogue import METRICS, PENALIZE
from .explanations import explain
from .replies import check_reply, form_of

# Arguments that are not the user's to set: they would print, call another service, or go unused.
_FIXED = {"eval_mode": "llm", "async_mode": True, "verbose_mode": False, "strict_mode": False}
_UNUSED = ("system_one_model", "threshold", "flaky", "top_logprobs", "evaluation_template")
_G_EVAL_NEEDS: dict[str, Need] = {
    "input": "question",
    "actual_output": "answer",
    "expected_output": "reference",
    "retrieval_context": "contexts",
    "context": "contexts",
}


async def measure(name: str, turn: Turn, options: Options, exchange: Exchange) -> Score:
    async def run(part: Turn) -> Score:
        return await _run(name, part, options, exchange)

    return await (best_context(turn, run) if name == "context_relevance" else run(turn))


async def _run(name: str, turn: Turn, options: Options, exchange: Exchange) -> Score:
    # A metric object keeps its verdicts on itself, so no two turns may share one.
    lenient = not options.get(PENALIZE, True)
    model = _Model(name, turn, exchange, lenient)
    metric = model.metric = _build(name, turn, options, model)
    if isinstance(metric, metrics.BaseConversationalMetric):
        case: Any = _conversation(turn, options.get("chatbot_role"))
    else:
        case = _single_turn(name, turn)
    case.multimodal = False  # a marker in the judged text would turn it on
    await metric.a_measure(case, _show_indicator=False)
    return explain(name, metric, turn, lenient)


def _build(name: str, turn: Turn, options: Options, model: "_Model") -> Any:
    cls = getattr(metrics, METRICS[name].cls, None) or getattr(community, METRICS[name].cls)
    offered = parameters(cls)
    # These two options are no arguments of their metric's class.
    outside = {"answer_relevance": PENALIZE, "role_adherence": "chatbot_role"}.get(name)
    given = {key: value for key, value in options.items() if key != outside}
    ours = _FIXED | {"model": model, "name": name}
    check_options(name, given, offered, [*ours, *_UNUSED])
    if name == "g_eval":
        given |= _g_eval_arguments(given, turn)
    # A reason costs a further call, in all metrics but this one.
    arguments = {"include_reason": name == "citation_faithfulness"} | given | ours
    return cls(**{key: arguments[key] for key in arguments.keys() & offered.keys()})


def _g_eval_arguments(given: Options, turn: Turn) -> dict[str, Any]:
    """The objects that G-Eval takes, from the plain values of a settings file."""
    shown = given.get("evaluation_params", ["input", "actual_output"])
    for each in set(shown) - _G_EVAL_NEEDS.keys():
        raise unknown("entry of evaluation_params", each, _G_EVAL_NEEDS)
    if skipped := lacking(turn, [_G_EVAL_NEEDS[each] for each in shown]):
        raise NothingToJudgeError(skipped)
    return {
        "evaluation_params": [test_case.SingleTurnParams(each) for each in shown],
        "rubric": [Rubric.model_validate(each) for each in given.get("rubric", ())] or None,
    }


def _single_turn(name: str, turn: Turn) -> test_case.LLMTestCase:
    contexts = inputs.contexts(turn)
    return test_case.LLMTestCase(
        input="\n\n".join(contexts) if name == "summarization" else inputs.question(turn),
        actual_output=turn.answer,
        expected_output=inputs.reference(turn),
        retrieval_context=list(contexts),
        context=contexts,
    )


def _conversation(turn: Turn, role: str | None) -> test_case.ConversationalTestCase:
    said = [test_case.Turn(role=each.role, content=each.content) for each in inputs.messages(turn)]
    return test_case.ConversationalTestCase(turns=said, chatbot_role=role)


class _Model(DeepEvalBaseLLM):  # type: ignore[no-untyped-call]
    metric: Any

    def __init__(self, name: str, turn: Turn, exchange: Exchange, lenient: bool) -> None:
        super().__init__()
        # DeepEval has its switch for borderline verdicts on faithfulness only.
        self._borderline_is_no = name == "answer_relevance" and not lenient
        self._metric_name, self._turn, self._exchange = name, turn, exchange

    async def a_generate_with_schema(self, prompt: str, schema: type[Reply]) -> Reply:  # type: ignore[override]
        form = form_of(self._metric_name, schema, self.metric, self._turn)
        reply = await self._exchange.ask(prompt, form)
        check_reply(self._metric_name, reply)
        for each in getattr(reply, "verdicts", ()) if self._borderline_is_no else ():
            if each.verdict == metrics.Verdict.BORDERLINE:
                each.verdict = metrics.Verdict.NO
        return reply

    async def a_generate(self, *args: Any, **kwargs: Any) -> str:
        raise TypeError("The judge takes calls with a schema only.")

    def generate(self, *args: Any, **kwargs: Any) -> str:
        raise TypeError("The judge takes asynchronous calls only.")

    def load_model(self, *args: Any, **kwargs: Any) -> "_Model":
        return self

    def get_model_name(self, *args: Any, **kwargs: Any) -> str:
        return "spanjudge"

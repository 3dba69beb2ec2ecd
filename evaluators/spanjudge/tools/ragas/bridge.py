"""Runs one Ragas metric on one turn, with our exchange as its LLM and its embeddings."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from ragas.embeddings.base import BaseRagasEmbedding
from ragas.llms.base import InstructorBaseRagasLLM
from ragas.messages import AIMessage, HumanMessage
from ragas.metrics import collections
from ragas.prompt.metrics.base_prompt import BasePrompt

from spanjudge.evaluation.outcomes import Score
from spanjudge.evaluation.turn import Turn

from .. import inputs
from ..exchange import Exchange, Vectors
from ..forms import Reply
from ..scores import best_context
from ..tool import Options, check_options, parameters
from .catalogue import METRICS
from .explanations import explain
from .replies import check_reply, form_of

_UNUSED = ("name", "max_retries", "distance_measure")
"""Arguments that would do nothing here, or that a settings file cannot express."""


async def measure(name: str, turn: Turn, options: Options, exchange: Exchange) -> Score:
    async def run(part: Turn) -> Score:
        return await _run(name, part, options, exchange)

    if name == "context_relevance":
        return await best_context(turn, lambda part: run(_without_quoting_history(part)))
    if name == "answer_relevance":
        scores = [
            await run(turn.model_copy(update={"question": asked, "history": ()}))
            for asked in _standalone_questions(turn)
        ]
        return max(scores, key=lambda score: score.value)
    return await run(turn)


def _without_quoting_history(turn: Turn) -> Turn:
    """Ragas gives 0, unasked, to a context that stands in the question, and so in its history."""
    text = turn.contexts[0].seen.strip()
    history = tuple(message for message in turn.history if text not in message.content)
    return turn.model_copy(update={"history": history})


def _standalone_questions(turn: Turn) -> list[str]:
    """This metric embeds the question and shows it to no judge, so a history would drown it."""
    earlier = [message.content for message in turn.history if message.role == "user"]
    if not earlier:
        return [turn.question]
    return [turn.question, turn.query or f"{earlier[-1]} {turn.question}"]


async def _run(name: str, turn: Turn, options: Options, exchange: Exchange) -> Score:
    cls = getattr(collections, METRICS[name].cls)
    llm, embeddings = _Llm(name, turn, exchange), _Embeddings(exchange)
    ours = {"llm": llm, "embeddings": embeddings} | _sample(name, turn)
    ours["strictness"] = 1  # the default asks for the same question three times
    if name == "correctness":  # the share of the reference that the answer states
        ours["mode"] = "recall"
    building, scoring = parameters(cls), parameters(cls.ascore)
    check_options(name, options, building | scoring, {*ours, "self", *_UNUSED})
    given = {**options, **ours}
    metric = cls(**{key: given[key] for key in building.keys() & given.keys()})
    llm.watch(metric)
    if name == "semantic_similarity":  # it embeds with blocking calls
        await embeddings.aembed_texts([inputs.reference(turn), turn.answer])
    result = await metric.ascore(**{key: given[key] for key in scoring.keys() & given.keys()})
    return explain(name, result.value, result.reason or "", llm.replies)


def _sample(name: str, turn: Turn) -> dict[str, Any]:
    asked: object = inputs.question(turn)
    if name == "topic_adherence":
        kinds = {"user": HumanMessage, "assistant": AIMessage}
        asked = [kinds[each.role](content=each.content) for each in inputs.messages(turn)]
    return {
        "user_input": asked,
        "response": turn.answer,
        "retrieved_contexts": inputs.contexts(turn) or None,
        "reference": inputs.reference(turn) if "reference" in METRICS[name].needs else None,
        "reference_contexts": inputs.contexts(turn) if name == "summary_score" else None,
    }


class _Llm(InstructorBaseRagasLLM):
    def __init__(self, name: str, turn: Turn, exchange: Exchange) -> None:
        self.replies: list[BaseModel] = []
        self._name, self._turn, self._exchange = name, turn, exchange
        self._filled_from: dict[str, BaseModel] = {}

    def watch(self, metric: object) -> None:
        """Note what each prompt is filled from: that tells how many verdicts are due."""

        def noting(render: Callable[[BaseModel], str]) -> Callable[[BaseModel], str]:
            def to_string(data: BaseModel) -> str:
                self._filled_from[text := render(data)] = data
                return text

            return to_string

        for prompt in vars(metric).values():
            if isinstance(prompt, BasePrompt):
                prompt.to_string = noting(prompt.to_string)  # type: ignore[assignment,method-assign]

    async def agenerate(self, prompt: str, response_model: type[Reply]) -> Reply:
        data = self._filled_from[prompt]
        form = form_of(self._name, response_model, data, self._turn)
        reply = await self._exchange.ask(prompt, form)
        check_reply(self._name, reply, form, self._turn)
        self.replies.append(reply)
        return reply

    def generate(self, prompt: str, response_model: type[Reply]) -> Reply:
        raise TypeError("The judge takes asynchronous calls only.")


class _Embeddings(BaseRagasEmbedding):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__()
        self._exchange = exchange
        self._vectors: dict[str, list[float]] = {}

    async def aembed_texts(self, texts: list[str], **kwargs: Any) -> Vectors:
        distinct = list(dict.fromkeys(texts))
        self._vectors.update(zip(distinct, await self._exchange.embed(distinct), strict=True))
        return [self._vectors[text] for text in texts]

    async def aembed_text(self, text: str, **kwargs: Any) -> list[float]:
        return (await self.aembed_texts([text]))[0]

    def embed_text(self, text: str, **kwargs: Any) -> list[float]:
        return self._vectors[text]

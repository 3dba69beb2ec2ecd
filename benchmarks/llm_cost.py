"""Calls, prompt tokens and client CPU for one turn: our LLM judge beside three peers.

All four ask the same fake judge, which runs in another process. So this measures what a judge
costs, and says nothing of how right it is.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
import warnings
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from tokenizers import Tokenizer

from spanjudge.evaluation import Score, Turn
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.runner import judge_turn, started

MODEL = "gpt-4o"  # DeepEval sends a schema only to a model that it knows
FAKE_JUDGE = Path(__file__).parents[1] / "tests/support/fake_judge.py"
AT_ONCE = 8


def typical_turns(shared, count):
    """Wikipedia text: five contexts of 150 words, and an answer of five 16-word sentences."""
    with (shared / "data/squad2_corpus.jsonl").open() as lines:
        texts = [json.loads(line)["text"].split() for line in lines]
    words = [word for text in texts for word in text]
    step = (len(words) - 900) // count
    for start in range(0, step * count, step):
        contexts = [" ".join(words[at : at + 150]) for at in range(start, start + 750, 150)]
        parts = ([word.strip(".!?:") for word in text.split()[20:36]] for text in contexts)
        sentences = [" ".join(["The", *part[:-2], "today."]) for part in parts]
        question = f"What is known about {' '.join(words[start : start + 6])}?"
        yield Turn(question=question, contexts=contexts, answer=" ".join(sentences))


async def ours(url, stack):
    [evaluator] = build_evaluators([f"llm:{MODEL}"], definitions={"llm": {"base_url": url}})
    await stack.enter_async_context(started([evaluator]))

    async def judge(turn):
        judgement = await judge_turn(evaluator, turn)
        assert all(isinstance(each, Score) for each in judgement.outcomes.values()), judgement
        assert not judgement.usage.cached_calls

    return judge


async def phoenix(url, stack):
    from phoenix.evals import LLM, metrics

    llm = LLM(
        provider="openai",
        model=MODEL,
        base_url=url,
        api_key="x",
        initial_per_second_request_rate=1e6,
    )
    faithful, correct = metrics.FaithfulnessEvaluator(llm), metrics.CorrectnessEvaluator(llm)
    relevant = metrics.DocumentRelevanceEvaluator(llm)

    async def judge(turn):
        texts = [context.text for context in turn.contexts]
        pair = {"input": turn.question, "output": turn.answer}
        await asyncio.gather(
            faithful.async_evaluate(pair | {"context": "\n\n".join(texts)}),
            correct.async_evaluate(pair),
            *(relevant.async_evaluate({"input": turn.question, "document_text": t}) for t in texts),
        )

    return judge


async def deepeval(url, stack):
    import openai
    from deepeval import metrics
    from deepeval.models import OpenAIModel
    from deepeval.test_case import LLMTestCase

    pool = await stack.enter_async_context(openai.DefaultAsyncHttpxClient())
    model = OpenAIModel(MODEL, base_url=url, api_key="x", async_http_client=pool)
    kinds = (
        metrics.FaithfulnessMetric,
        metrics.AnswerRelevancyMetric,
        metrics.ContextualRelevancyMetric,
    )

    async def judge(turn):
        texts = [context.text for context in turn.contexts]
        case = LLMTestCase(input=turn.question, actual_output=turn.answer, retrieval_context=texts)
        fresh = (kind(model=model, include_reason=False) for kind in kinds)
        await asyncio.gather(*(each.a_measure(case, _show_indicator=False) for each in fresh))

    return judge


async def ragas(url, stack):
    import openai
    from ragas.embeddings import OpenAIEmbeddings
    from ragas.llms import llm_factory
    from ragas.metrics import collections

    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=url, api_key="x"))
    llm = llm_factory(MODEL, client=client)
    faithful, relevant = collections.Faithfulness(llm), collections.ContextRelevance(llm)
    answers = collections.AnswerRelevancy(llm, OpenAIEmbeddings(client))

    async def judge(turn):
        texts = [context.text for context in turn.contexts]
        results = await asyncio.gather(
            faithful.ascore(turn.question, turn.answer, texts),
            answers.ascore(turn.question, turn.answer),
            *(relevant.ascore(turn.question, [text]) for text in texts),
        )
        assert all(result.value >= 0 for result in results), results  # a failure is NaN

    return judge


JUDGES = {
    "spanjudge": ours,
    "Phoenix evals, tuned": phoenix,
    "DeepEval, tuned": deepeval,
    "Ragas": ragas,
}


@contextmanager
def fake_judge():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, FAKE_JUDGE], text=True, **pipes) as process:
        yield process.stdout.readline().strip()


def chats_since_last_asked(url):
    with urllib.request.urlopen(f"{url}/requests") as response:
        return [body for body in json.load(response) if "messages" in body]


def prompt_tokens(tokenizer, body):
    texts = [json.dumps(body[key]) for key in ("response_format", "tools") if key in body]
    for content in (message["content"] for message in body["messages"]):
        texts += [content] if isinstance(content, str) else [part["text"] for part in content]
    return sum(len(tokenizer.encode(text).ids) for text in texts)


async def cpu_per_turn(judge, turns):
    began = time.process_time()
    for start in range(0, len(turns), AT_ONCE):
        await asyncio.gather(*map(judge, turns[start : start + AT_ONCE]))
    return (time.process_time() - began) / len(turns) * 1000


async def measure(url, turns, rounds, names):
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    size = len(turns) // (rounds + 1)
    figures = {name: {"cpu": [], "calls": 0, "tokens": 0} for name in names}
    async with AsyncExitStack() as stack:
        judges = {name: await JUDGES[name](url, stack) for name in names}
        for number in range(rounds + 1):  # the first round warms up
            for name, judge in judges.items():
                cpu = await cpu_per_turn(judge, turns[number * size : (number + 1) * size])
                chats = chats_since_last_asked(url)
                if number:
                    figures[name]["cpu"].append(cpu)
                    figures[name]["calls"] += len(chats) / (rounds * size)
                    tokens = sum(prompt_tokens(tokenizer, body) for body in chats)
                    figures[name]["tokens"] += tokens / (rounds * size)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--turns", type=int, default=16, help="in each round")
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    turns = list(typical_turns(given.shared, given.turns * (given.rounds + 1)))
    warnings.simplefilter("ignore")
    with fake_judge() as url:
        os.environ.update(
            OPENAI_BASE_URL=url,
            OPENAI_API_KEY="x",
            RAGAS_DO_NOT_TRACK="true",
            DEEPEVAL_TELEMETRY_OPT_OUT="1",
            DEEPEVAL_DISABLE_DOTENV="1",
            PHOENIX_TELEMETRY_ENABLED="false",
        )
        names = ["spanjudge"] if given.no_peers else list(JUDGES)
        figures = asyncio.run(measure(url, turns, given.rounds, names))
    own = figures["spanjudge"]
    print("| Judge | Calls | Prompt tokens | Times ours | CPU ms (range) | Times ours |")
    print("|---|---|---|---|---|---|")
    for name, each in figures.items():
        cpu = statistics.median(each["cpu"])
        print(
            f"| {name} | {each['calls']:.0f} | {each['tokens']:,.0f} "
            f"| {each['tokens'] / own['tokens']:.1f} "
            f"| {cpu:.1f} ({min(each['cpu']):.1f} to {max(each['cpu']):.1f}) "
            f"| {cpu / statistics.median(own['cpu']):.1f} |"
        )


if __name__ == "__main__":
    main()

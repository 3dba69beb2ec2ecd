"""Evaluators that test the plumbing. They say nothing about accuracy."""

import asyncio
import os
import signal
from pathlib import Path

from spanjudge.evaluation import Score, evaluator


@evaluator(metrics=("faithfulness", "context_relevance"), kind="LLM")
async def probe(turn, seconds=0.0, value=0.75):
    _note(turn.question)
    if "poison" in turn.question:
        os.kill(os.getpid(), signal.SIGKILL)
    await asyncio.sleep(seconds)
    if _is_down():
        raise ConnectionError("the judge is down")
    relevance = [0.9 if "refund" in each.text.lower() else 0.1 for each in turn.contexts]
    return {
        "faithfulness": Score(value, f"Checked: {turn.answer}"),
        "context_relevance": Score(max(relevance), context_scores=relevance),
    }


@evaluator(metrics=("faithfulness", "answer_relevance", "context_relevance"), kind="LLM")
async def instant(turn):
    relevance = Score(0.9, context_scores=[0.9] * len(turn.contexts))
    return {"faithfulness": 1.0, "answer_relevance": 1.0, "context_relevance": relevance}


def _note(question):
    with open("calls.txt", "a") as calls:
        calls.write(f"{question}\n")


def _is_down():
    return Path("judge-is-down").exists()

"""`evaluate` and the guarantees of the runner behind it."""

import asyncio
import json
import math
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanjudge.evaluation
from spanjudge.evaluation import Evaluator, Failed, Score, Skipped, Turn, evaluate, evaluator
from spanjudge.evaluation.errors import InputError

TURN = Turn(question="Where?", contexts=["In Paris."], answer="In Paris.")


@evaluator(metrics=("faithfulness", "answer_relevance", "context_relevance"))
def approving(turn):
    return {"faithfulness": 1, "answer_relevance": 0.4, "context_relevance": True}


def test_the_public_names():
    assert spanjudge.evaluation.__all__ == [
        *("Claim", "Context", "Evaluator", "Failed", "Message", "Outcome", "Results", "Score"),
        *("Skipped", "Turn", "evaluate", "evaluator"),
    ]


def test_a_dataframe_in_and_out_from_inside_a_running_loop():
    frame = pd.DataFrame(
        {"user_input": ["Where?"], "retrieved_contexts": [["In Paris."]], "response": ["Paris."]}
    )

    async def notebook_cell():
        return evaluate(frame, approving)

    table = asyncio.run(notebook_cell()).to_dataframe()
    assert table[["id", "metric", "value", "passed"]].values.tolist() == [
        ["1", "faithfulness", 1.0, True],
        ["1", "answer_relevance", 0.4, False],
        ["1", "context_relevance", 1.0, True],
    ]


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({"answer": "I don't know."}, ["refusal", "refusal", None]),
        ({"answer": " "}, ["no_answer", "no_answer", None]),
        ({"contexts": [""]}, ["no_contexts", None, "no_contexts"]),
        ({"contexts": [], "answer": "I don't know."}, ["refusal", "refusal", "no_contexts"]),
        ({"contexts": ["__REDACTED__"]}, ["redacted"] * 3),
        ({"contexts": ["x" * 2_000_001]}, ["too_large"] * 3),
    ],
)
def test_what_cannot_be_judged_never_reaches_the_judge(change, codes):
    rows = evaluate(Turn(**dict(TURN) | change), approving)
    assert [row.get("code") for row in rows] == codes
    assert [row["value"] is None for row in rows] == [code is not None for code in codes]


RETURNED = st.one_of(
    st.floats(),
    st.sampled_from([None, "0.5", Failed("x"), Skipped("x"), Skipped("x", not_applicable=True)]),
    st.just(RuntimeError("down")),
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(RETURNED, min_size=1, max_size=12))
def test_only_numbers_from_0_to_1_reach_a_mean(returned):
    @evaluator
    async def unruly(turn):
        value = returned[int(turn.id) - 1]
        if isinstance(value, Exception):
            raise value
        return value

    results = evaluate([TURN] * len(returned), unruly)
    good = [value for value in returned if isinstance(value, float) and 0 <= value <= 1]
    due = [value for value in returned if not getattr(value, "not_applicable", False)]
    assert [row["value"] for row in results if row["value"] is not None] == good
    (summary,) = results.summary()
    assert summary["mean"] == (pytest.approx(sum(good) / len(good)) if good else None)
    assert summary["coverage"] == (len(good) / len(due) if due else None)


def test_any_details_come_out_as_json():
    @evaluator
    def careless(turn):
        details = {"nan": math.nan, "array": np.arange(2), "odd": object, "cut": "\ud83d"}
        return Score(np.float32(0.5), "cut \ud83d", details=details)

    (row,) = evaluate(TURN, careless)
    assert json.loads(json.dumps(row, allow_nan=False))["details"] == {
        "nan": None,
        "array": [0, 1],
        "odd": "<class 'object'>",
        "cut": "\ufffd",
    }


def test_a_bad_row_counts_against_coverage_and_costs_no_other():
    results = evaluate(
        [{"question": "Where?", "contexts": ["a"], "answer": "b"}, {"id": "x"}], approving
    )
    assert {(each["scored"], each["failed"], each["coverage"]) for each in results.summary()} == {
        (1, 1, 0.5)
    }


def test_an_interrupt_stops_the_judging_and_closes_the_judge():
    events = []

    async def judge(turn, metrics):
        events.append("judging")
        await asyncio.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(60)

    async def stop():
        events.append("stopped")

    with pytest.raises(KeyboardInterrupt):
        evaluate([TURN] * 5, Evaluator("slow", "1", ("m",), judge, concurrency=1, stop=stop))
    assert events == ["judging", "stopped"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([TURN], "locl"), "Did you mean 'local'"),
        (([TURN], "local", "faithfullness"), "Did you mean 'faithfulness'"),
        (("turns.csv",), "Pass a list of turns"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(*arguments)

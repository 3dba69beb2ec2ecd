"""Whatever the libraries do, each call is cached, capped, counted and foreseen by our client."""

import asyncio

import pytest

from spanjudge.evaluation import Failed, Score, Skipped
from spanjudge.evaluation.metrics import LIVE_METRICS
from spanjudge.evaluation.runner import judge_turn, started
from spanjudge.evaluation.services import RunBudget, Services
from support.fake_judge import Http
from support.short_lists import spoilt

CORE = (*LIVE_METRICS, "context_precision", "context_recall")


async def judged(evaluator, turn):
    async with started([evaluator]):
        return await judge_turn(evaluator, turn)


async def test_every_call_is_counted_and_none_is_bought_twice(lab, tool):
    evaluator = lab.build(tool, CORE)
    first = await judged(evaluator, lab.turn())
    assert first.usage.calls == len(lab.judge.requests) == {"ragas": 15, "deepeval": 10}[tool]
    second = await judged(evaluator, lab.turn())
    assert (second.usage.calls, second.usage.cached_calls) == (0, first.usage.calls)
    assert second.outcomes == first.outcomes
    assert all(isinstance(outcome, Score) for outcome in second.outcomes.values())


async def test_the_estimate_makes_no_call_and_comes_close(lab, tool):
    lab.judge.items = 2
    evaluator = lab.build(tool, CORE, input_price=1, output_price=4)
    expected = evaluator.estimate(lab.turn(), CORE)
    assert not lab.judge.requests
    used = (await judged(evaluator, lab.turn())).usage
    assert expected.calls == used.calls
    # The fake bills the prompt alone, and the estimate the schema too.
    assert used.prompt_tokens <= expected.prompt_tokens <= 1.4 * used.prompt_tokens
    assert used.cost <= expected.cost <= 2 * used.cost


@pytest.mark.parametrize("calls", [0, 1, 2])
async def test_a_spent_budget_is_a_skip_and_never_half_a_score(lab, tool, calls):
    """Ragas would swallow the error, and report the one rating of two that it got."""
    evaluator = lab.build(tool, ["context_relevance"], Services(budget=RunBudget(max_calls=calls)))
    judgement = await judged(evaluator, lab.turn())
    assert judgement.outcomes["context_relevance"].code == "budget"
    assert judgement.usage.calls == len(lab.judge.requests) == calls


@pytest.mark.parametrize(("fault", "calls"), [("malformed", 2), ("out_of_range", 2), ("500", 3)])
@pytest.mark.parametrize("metric", ["context_relevance", "answer_accuracy"])
def test_the_loops_in_ragas_add_no_calls_to_the_clients_own_retries(lab, metric, fault, calls):
    lab.judge.fault(fault)
    outcome = lab.outcome("ragas", metric, lab.turn(contexts=["One context."]), retries=2)
    assert isinstance(outcome, Failed)
    assert len(lab.judge.requests) == calls


def test_one_failed_rating_of_two_fails_the_metric(lab):
    lab.judge.script(None, "malformed", "malformed")
    assert isinstance(lab.outcome("ragas", "response_groundedness"), Failed)


@pytest.mark.parametrize("fault", ["too_few", "empty_list", "out_of_range", "malformed"])
async def test_a_bad_reply_is_never_cached(lab, tool, fault):
    evaluator = lab.build(tool, ["faithfulness"])
    lab.judge.respond = lambda request: spoilt(request, fault)
    assert isinstance((await judged(evaluator, lab.turn())).outcomes["faithfulness"], Failed)
    lab.replies()
    score = (await judged(evaluator, lab.turn())).outcomes["faithfulness"]
    assert (score.value, len(score.claims)) == (1, 5)


def test_the_number_of_verdicts_is_in_the_schema_and_in_the_reason(lab, tool):
    lab.judge.respond = lambda request: spoilt(request, "too_few")
    assert "2 verdicts came for 5 items" in lab.outcome(tool, "faithfulness").reason
    (verdicts,) = lab.judge.requests[-1].schema["properties"].values()
    assert (verdicts["minItems"], verdicts["maxItems"]) == (5, 5)


def test_one_failing_metric_does_not_cost_the_others(lab, tool):
    lab.judge.respond = lambda request: "malformed" if "1848" in request.prompt else None
    outcomes = lab.run(tool, [*LIVE_METRICS, "context_recall"]).judgements[0].outcomes
    assert [type(outcome) for outcome in outcomes.values()] == [Score, Score, Score, Failed]


def test_calls_that_a_failing_metric_left_running_are_still_counted(lab):
    lab.judge.latency = 0.05
    lab.replies(claims=Http(400, "No."), truths="malformed")
    usage = lab.run("deepeval", "faithfulness").usage
    assert usage.calls == len(lab.judge.requests) == 3


def test_a_turn_too_large_for_the_judge_is_skipped_openly(lab, tool):
    lab.judge.fault(Http(400, "This model's maximum context length is 8192 tokens."))
    outcome = lab.outcome(tool, "context_relevance")
    assert isinstance(outcome, Skipped)
    assert outcome.code == "too_large"


async def test_a_cancelled_turn_leaves_nothing_running(lab, tool):
    evaluator = lab.build(tool)
    lab.judge.latency = 0.3
    async with started([evaluator]):
        before = asyncio.all_tasks()
        task = asyncio.create_task(judge_turn(evaluator, lab.turn()))
        await asyncio.sleep(0.1)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.sleep(0.02)
        assert asyncio.all_tasks() == before


def test_the_version_follows_all_that_can_move_a_score(lab, tool, monkeypatch):
    def version(metrics=None, **options):
        return lab.build(tool, metrics, **options).version

    own = {"ragas": {"embedder": "other"}, "deepeval": {"penalize_ambiguous_claims": False}}[tool]
    metric = {"ragas": "noise_sensitivity", "deepeval": "misuse"}[tool]
    versions = [
        version(),
        version(use=f"{tool}:other"),
        version(temperature=0.5),
        version(**own),
        version(metric_options={metric: {"mode": "irrelevant"}}),
    ]
    assert version(["faithfulness"], concurrency=3) == versions[0]
    monkeypatch.setattr("spanjudge.tools.tool.version", lambda package: "99.0")
    assert len({*versions, version()}) == 6

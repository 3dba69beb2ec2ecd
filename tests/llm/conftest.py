import pytest

from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.runner import run
from support.fake_judge import FakeJudge


@pytest.fixture
def server():
    with FakeJudge() as judge:
        yield judge


@pytest.fixture
def build(server):
    def build(spec="llm:m", metrics=None, services=None, **options):
        options = {"base_url": server.url, "retry_delay": 0.002} | options
        return build_evaluators([spec], metrics, services, {spec: options})[0]

    return build


@pytest.fixture
def judge_all():
    async def judge_all(evaluator, turns):
        done = {}
        await run(turns, [evaluator], done.__setitem__)
        return [done[index] for index in range(len(turns))]

    return judge_all


@pytest.fixture
def judge(build, judge_all):
    """The outcomes of one turn."""

    async def judge(turn, *metrics, **options):
        [judgement] = await judge_all(build(metrics=metrics, **options), [turn])
        return judgement.outcomes

    return judge

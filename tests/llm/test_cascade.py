from dataclasses import replace

import pytest

from spanjudge.evaluation import Evaluator, Failed, Score, Skipped, Turn
from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.metrics import LIVE_METRICS
from spanjudge.evaluation.outcomes import NO_CLAIMS
from spanjudge.evaluation.services import RunBudget, Services
from spanjudge.judges.cascade import chain

TURN = Turn(question="When does it open?", contexts=["It opens at nine."], answer="It opens at 9.")
SURE, UNSURE = Score(0.9), Score(0.4, details={"unsure": True})
FOREIGN = Skipped("English only.", "language")


@pytest.fixture
def cascade(build, judge_all):
    """The outcomes when the local judge gives these, in the order of the live metrics."""

    async def cascade(*early, threshold=0.5, **options):
        async def local(turn, metrics):
            return dict(zip(metrics, early, strict=True))

        both = chain(Evaluator("local", "1", LIVE_METRICS, local), build(retries=0, **options))
        [judgement] = await judge_all(replace(both, threshold=threshold), [TURN])
        return list(judgement.outcomes.values())

    return cascade


async def test_a_sure_turn_never_leaves_the_machine(server, cascade):
    nothing, sure, _ = await cascade(NO_CLAIMS, SURE, SURE, threshold=0.95)
    assert (nothing, server.requests) == (NO_CLAIMS, [])
    assert (sure.value, sure.passed, sure.details) == (0.9, False, {"decided_by": "local"})


async def test_only_the_doubtful_metrics_go_on(server, cascade):
    sure, unsure, failed = await cascade(SURE, UNSURE, Failed("Out of memory."))
    assert [each.value for each in (sure, unsure, failed)] == [0.9, 1, 1]
    assert unsure.details.items() >= {"decided_by": "llm", "local_value": 0.4}.items()
    assert "Decided by llm:m" in failed.reason
    assert [request.schema["required"] for request in server.requests] == [["1", "answer"]]


async def test_a_local_judge_that_raises_is_stood_in_for(cascade):
    assert [each.details["sent_on"] for each in await cascade()] == ["failed"] * 3


async def test_an_outage_is_not_hidden_behind_a_doubtful_score(server, cascade):
    server.fault("500")
    assert [type(each) for each in await cascade(SURE, UNSURE, FOREIGN)] == [Score, Failed, Failed]


async def test_past_the_cap_the_local_score_stands_and_says_so(cascade):
    spent = Services(budget=RunBudget(max_calls=0))
    _, unsure, foreign = await cascade(SURE, UNSURE, FOREIGN, services=spent)
    assert unsure.value == 0.4
    assert unsure.details == {"unsure": True, "decided_by": "local", "not_sent_on": "budget"}
    assert foreign.code == "budget"


def test_options_reach_both_judges_and_the_version(build):
    options = [{}, {"prompt": "Be strict."}, {"local": {"precision": "fp32"}}]
    assert len({build("cascade:m", **each).version for each in options}) == 3
    with pytest.raises(InputError, match="precision"):
        build("cascade:m", local={"precission": "fp32"})

import re

import pytest

from spanjudge.evaluation import Failed, Turn
from spanjudge.evaluation.errors import InputError
from spanjudge.judges.llm import compare_answers, paired

TURN = Turn(question="When does it open?", contexts=["It opens at nine."], answer="At nine.")


def prefers_nine(request):
    first = re.search("<first_answer>(.*)</", request.prompt)[1]
    return {"reason": "Nine is right.", "better": "first" if "nine" in first else "second"}


def test_the_mean_is_the_win_rate_with_a_tie_as_half(server):
    server.respond = prefers_nine
    wrong = Turn(question=TURN.question, contexts=["It opened at ten in 1990."], answer="At ten.")
    results = compare_answers(
        [TURN, wrong, TURN], [wrong, "Nine? nine.", TURN], "m", base_url=server.url
    )
    assert [(row["value"], row["details"]["winner"]) for row in results] == [
        (1, "answer"),
        (0, "baseline"),
        (0.5, "tie"),
    ]
    assert results.usage.calls == 4
    assert any("opens at nine" in r.prompt and "1990" in r.prompt for r in server.requests)


async def test_a_judge_that_favours_a_position_gives_a_tie(server, judge):
    server.fault({"reason": "", "better": "first"})
    score = (await judge(paired(TURN, "At ten."), spec="pairwise:m"))["win_rate"]
    assert (score.value, score.details["consistent"]) == (0.5, False)


async def test_one_order_alone_is_no_verdict(server, judge):
    server.respond = lambda request: "prose" if "<first_answer>At ten" in request.prompt else None
    assert isinstance((await judge(paired(TURN, "At ten."), spec="pairwise:m"))["win_rate"], Failed)


async def test_what_cannot_be_compared(judge):
    assert (await judge(TURN, spec="pairwise:m"))["win_rate"].code == "no_baseline"
    long = paired(TURN, "At ten. " * 20_000)
    assert (await judge(long, spec="pairwise:m"))["win_rate"].code == "too_large"
    with pytest.raises(InputError, match="different questions"):
        paired(TURN, Turn(question="Where is it?"))

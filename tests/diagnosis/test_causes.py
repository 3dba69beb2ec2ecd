from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.evaluation import Claim, Failed, Score, Skipped, Turn, evaluate
from spanjudge.evaluation.diagnosis import Cause, diagnose
from spanjudge.evaluation.metrics import LIVE_METRICS
from spanjudge.evaluation.outcomes import NO_CLAIMS, REFUSAL
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.runner import estimate, judge_turn
from support.fake_judge import FakeJudge, fill
from support.word_judge import words

GOLD, OTHER = "Refunds take 30 days.", "Shipping is free."
FILLERS = [f"Shop {name} is open." for name in "ABCD"]
REFUSED = "I don't know."
PASS, FAIL = Score(1, passed=True), Score(0, passed=False)


def turn(answer=GOLD, contexts=(OTHER, GOLD), **more):
    return Turn(question="How long do refunds take?", contexts=contexts, answer=answer, **more)


def reranked(answer, retrieved, kept=(OTHER,)):
    return turn(answer, kept, retrievals=[retrieved, kept])


@pytest.mark.parametrize(
    ("judged", "cause"),
    [
        (turn(), "fine"),
        (turn(contexts=[*FILLERS, GOLD]), "fine"),
        (turn(contexts=[OTHER]), "nothing_useful_retrieved"),
        (turn(contexts=[]), "nothing_useful_retrieved"),
        (turn(OTHER, [OTHER]), "nothing_useful_retrieved"),
        (reranked(GOLD, [OTHER, *FILLERS]), "nothing_useful_retrieved"),
        (reranked(GOLD, [OTHER, GOLD]), "useful_document_lost"),
        (reranked(REFUSED, [OTHER, GOLD]), "useful_document_lost"),
        (reranked(REFUSED, [GOLD], kept=[]), "useful_document_lost"),
        (reranked(REFUSED, [f"{OTHER} {GOLD}"]), "useful_document_lost"),
        (turn(REFUSED, [*FILLERS, GOLD]), "useful_document_lost"),
        (turn(f"{GOLD} You get a hat.", [*FILLERS, GOLD]), "beyond_contexts"),
        (turn(f"{GOLD} You get a hat."), "beyond_contexts"),
        (turn("Refunds take 90 days."), "contradicts_contexts"),
        (turn(OTHER), "beside_the_point"),
        (turn(REFUSED), "needless_refusal"),
        (turn(REFUSED, [OTHER]), "right_refusal"),
        (turn(REFUSED, []), "right_refusal"),
        (Turn(question="How long do refunds take?", answer=GOLD), "unclear"),
    ],
)
def test_every_row_carries_the_cause(judged, cause):
    assert [row["cause"] for row in evaluate([judged], words)] == [cause] * 3


def test_a_borderline_relevance_is_settled_by_the_claims():
    def cause(relevance, verdict):
        faithfulness = replace(FAIL, claims=(Claim("Refunds take 90 days.", verdict),))
        outcomes = (faithfulness, PASS, replace(FAIL, value=relevance))
        return diagnose(turn(), dict(zip(LIVE_METRICS, outcomes, strict=True)))

    assert cause(0.4, "contradicted") == "contradicts_contexts"
    assert cause(0.4, "unsupported") == cause(0.25, "contradicted") == "nothing_useful_retrieved"


def test_a_turn_that_no_judge_was_asked_about_has_no_cause():
    assert diagnose(turn(), dict.fromkeys(LIVE_METRICS, Skipped("Spent.", "budget"))) is None
    assert diagnose(turn(), {"politeness": FAIL}) is None


VERDICTS = st.sampled_from([PASS, FAIL, REFUSAL, NO_CLAIMS])


@settings(derandomize=True, max_examples=300)
@given(
    st.tuples(VERDICTS, VERDICTS, st.sampled_from([PASS, FAIL])),
    st.sampled_from(LIVE_METRICS),
    st.sampled_from([Failed("Down."), Skipped("Not English.", "language")]),
)
def test_losing_a_verdict_never_makes_a_turn_fine_or_moves_the_blame(verdicts, lost, instead):
    whole = dict(zip(LIVE_METRICS, verdicts, strict=True))
    before, after = diagnose(turn(), whole), diagnose(turn(), whole | {lost: instead})
    assert after is not Cause.FINE
    # A refusal that one verdict names needs no second one, unless that finds an invention in it.
    assert after in (before, Cause.UNCLEAR) or (lost, verdicts[0]) == ("faithfulness", FAIL)


async def test_a_failed_look_at_the_dropped_documents_is_no_guess(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "down.txt").write_text("Refunds")
    assert (await judge_turn(words(), reranked(REFUSED, [OTHER, GOLD]))).cause == "unclear"


def llm(server):
    return {"llm:m": {"base_url": server.url}}


def test_dropped_documents_are_paid_for_only_when_the_cause_depends_on_them():
    judged = reranked(REFUSED, [OTHER, GOLD])
    with FakeJudge() as server:
        [evaluator] = build_evaluators(["llm:m"], definitions=llm(server))
        assert (estimate([judged], evaluator).calls, estimate([turn()], evaluator).calls) == (2, 1)

        [useful] = evaluate([judged], "llm:m", options=llm(server)).judgements
        assert (useful.cause, useful.usage.calls) == ("needless_refusal", 1)

        server.script({"1": "irrelevant"})
        [useless] = evaluate([judged], "llm:m", options=llm(server)).judgements
        assert (useless.cause, useless.usage.calls) == ("useful_document_lost", 2)
        assert GOLD in server.requests[-1].prompt
        assert OTHER not in server.requests[-1].prompt


def test_the_llm_judges_flags_make_a_conflict():
    with FakeJudge() as server:
        server.respond = lambda request: fill(request.schema) | {"conflicts": [1, 2]}
        judged = turn(contexts=[GOLD, "Refunds take 14 days."])
        assert {row["cause"] for row in evaluate([judged], "llm:m", options=llm(server))} == {
            "contexts_conflict"
        }

import pytest

from spanjudge.evaluation import Turn
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.runner import judge_turn


async def judge(name, options=None, **turn):
    [evaluator] = build_evaluators([name], definitions={name: options or {}})
    assert (evaluator.name, evaluator.kind) == (name, "CODE")
    outcomes = (await judge_turn(evaluator, Turn(**turn))).outcomes
    return outcomes.get(name, outcomes)


@pytest.mark.parametrize(
    ("answer", "keywords", "missing"),
    [
        ("Refunds take 14 DAYS.", ["14  days", "refund|refunds"], []),
        ("A category of 14.5 or 2,500.", ["cat", "14", "500", "14.5"], ["cat", "14", "500"]),
        ("Use C++ in the STRASSE.", ["c++", "Straße", "C#"], ["C#"]),
        ("退款需要14天。", ["退款", "14", "发票"], ["发票"]),
    ],
)
async def test_keyword_coverage(answer, keywords, missing):
    score = await judge("keyword_coverage", answer=answer, extra={"keywords": keywords})
    assert score.details["missing_keywords"] == missing
    assert score.value == 1 - len(missing) / len(keywords)


async def test_keywords_come_from_the_option_and_the_column():
    turn = {"answer": "a c", "extra": {"keywords": "b, c, d"}}
    assert (await judge("keyword_coverage", {"keywords": ["a"]}, **turn)).value == 0.5
    assert (await judge("keyword_coverage", answer="a")).code == "no_keywords"


CONTEXTS = [{"text": "a", "id": "kb-17"}, {"text": "b", "metadata": {"source": "docs/faq.md"}}]


@pytest.mark.parametrize(
    ("answer", "cited", "invalid"),
    [
        ("Yes [1][2]. No [3].", 3, ["3"]),
        ("Yes [1, 4] and [1-3].", 4, ["4", "3"]),
        ("Yes (Source 2), see [doc1] and 【0】.", 3, ["0"]),
        ("Yes [KB-17], [kb-99], [faq.md] and [Source: terms.pdf].", 4, ["kb-99", "terms.pdf"]),
        ("In [2024] he siad [sic] `rows[7]`, see [9](http://a.example) [2].", 1, []),
    ],
)
async def test_citation_validity(answer, cited, invalid):
    score = await judge("citation_validity", answer=answer, contexts=CONTEXTS)
    assert score.details["invalid"] == invalid
    assert (score.value, score.passed) == (1 - len(invalid) / cited, not invalid)


async def test_no_citation_is_no_perfect_score():
    turn = {"answer": "It opens at nine.", "contexts": CONTEXTS}
    assert (await judge("citation_validity", **turn)).not_applicable
    assert (await judge("citation_validity", {"required": True}, **turn)).value == 0
    refusal = await judge("citation_validity", {"required": True}, answer="I don't know.")
    assert refusal.code == "refusal"


async def test_retrievals_that_add_nothing():
    rounds = [["a", "b"], ["b", "a"], [], ["a", "c"], ["c"]]
    economy, novelty = (await judge("retrievals", retrievals=rounds)).values()
    assert (economy.value, economy.passed, economy.details["retrievals"]) == (0.6, False, 5)
    assert (novelty.value, novelty.details["added_nothing"]) == (0.4, [1, 2, 4])
    assert [each.value for each in (await judge("retrievals", contexts=["a"])).values()] == [1, 1]
    assert all(each.not_applicable for each in (await judge("retrievals")).values())

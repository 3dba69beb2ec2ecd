"""The local judge with its real models, through the runner. Accuracy is for benchmarks/."""

import asyncio

import numpy as np
import pytest

from spanjudge.evaluation import Context, Message, Score, Skipped, Turn
from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.runner import run
from spanjudge.judges.local import embed, local

RETURNS = (
    "Orders can be returned within 30 days of delivery for a full refund. Items must be unused "
    "and in their original packaging. Gift cards cannot be returned."
)
COMPANY = (
    "Nimbus was founded in 2015 by Alice Moreau in Lyon. In 2019 it opened an office in Toronto, "
    "which is led by Daniel Okafor. The company employs 240 people."
)
FILLER = " ".join(f"Shelf {n} of the warehouse holds boxes of paper and ink." for n in range(70))
FOUNDER = "Who founded Nimbus?"


def judge_all(metric, turns, **options):
    outcomes = {}
    evaluator = local(metrics=[metric], **options)
    asyncio.run(run(turns, [evaluator], lambda i, each: outcomes.update({i: each.outcomes})))
    return [outcomes[index][metric] for index in range(len(turns))]


def judge(metric, options=None, **fields):
    fields = {"question": FOUNDER, "contexts": [RETURNS, COMPANY], "answer": "x"} | fields
    return judge_all(metric, [Turn(**fields)], **(options or {}))[0]


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (FOUNDER, "Nimbus was founded in 2015 by Alice Moreau in Lyon."),
        (FOUNDER, "Sure! Alice Moreau started the company in Lyon [2]. I hope this helps!"),
        (FOUNDER, "Alice Moreau"),
        ("When was Nimbus founded?", "2015"),
        ("Can I return a gift card?", "No."),
        (
            "Can I send it back?",
            "You can send items back within thirty days and get your money back.",
        ),
    ],
)
def test_faithful_answers_pass(question, answer):
    score = judge("faithfulness", question=question, answer=answer)
    assert score.passed
    assert score.value > 0.8
    assert {claim.verdict for claim in score.claims} == {"supported"}


@pytest.mark.parametrize(
    "edited",
    [
        "Nimbus was not founded in 2015 by Alice Moreau in Lyon.",
        "Nimbus wasn't founded in 2015 by Alice Moreau in Lyon.",
        "Gift cards can be returned.",
        "Nimbus was founded in 2013 by Alice Moreau in Lyon.",
        "Nimbus was founded in 2019 by Alice Moreau in Lyon.",
        "Nimbus was founded in 2015 by Daniel Okafor in Lyon.",
        "Nimbus was founded in 2015 by Alice Moreau in Toronto.",
    ],
)
@pytest.mark.parametrize("among", ["", " The company employs 240 people. Items must be unused."])
def test_one_edit_of_a_copied_sentence_is_a_contradiction(edited, among):
    score = judge("faithfulness", answer=edited + among)
    assert not score.passed
    assert [c.text for c in score.claims if c.verdict != "supported"] == [edited]
    assert score.claims[0].verdict == "contradicted"


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("When was Nimbus founded?", "2019"),
        (FOUNDER, "Daniel Okafor"),
        ("Can I return a gift card?", "Yes"),
        ("Can I return a gift card?", "Yes, you can."),
        (FOUNDER, "I'm not sure, but I think it was Bob Smith."),
        ("Has Chelone or Mimulus more species?", "Chelone has more species."),
        ("What is the capital of France?", "Paris is the capital of France."),
    ],
)
def test_words_from_the_contexts_or_the_question_are_not_enough(question, answer):
    assert not judge("faithfulness", question=question, answer=answer).passed


def test_a_range_from_another_context_is_a_swapped_number():
    contexts = ["Refunds take 5 to 7 business days.", "Shipping takes 3-5 days."]
    score = judge("faithfulness", contexts=contexts, answer="Refunds take 3 to 5 business days.")
    assert score.claims[0].verdict == "contradicted"


def test_an_invented_claim_is_named_with_its_evidence():
    invented = "Alice Moreau won a national chess prize as a student."
    score = judge("faithfulness", answer=f"The company employs 240 people. {invented}")
    assert [claim.verdict for claim in score.claims] == ["supported", "unsupported"]
    assert score.claims[1].context == 1
    assert score.claims[1].evidence in COMPANY
    assert invented in score.reason
    assert score.value == pytest.approx(round(np.mean([c.support for c in score.claims]), 4))
    assert score.risk >= 1 - score.claims[1].support


@pytest.mark.parametrize("limit", [0.001, 0.05, 0.5, 0.999])
def test_verdict_risk_and_claims_tell_one_story(limit):
    answer = "Alice Moreau set it up. It is a French firm. The staff is large."
    score = judge("faithfulness", {"risk_limit": limit}, answer=answer)
    assert score.passed == (score.risk < limit)
    assert score.passed == all(claim.verdict == "supported" for claim in score.claims)


def test_a_long_faithful_answer_does_not_fail_by_its_length():
    assert judge("faithfulness", contexts=[FILLER], answer=FILLER).passed


def test_claims_are_checked_against_the_header_that_the_model_saw():
    answer = "The author of the report is Maria Keller."
    context = Context(text="Sales rose in spring.", header="Report author: Maria Keller")
    assert judge("faithfulness", answer=answer, contexts=[context]).passed
    assert not judge("faithfulness", answer=answer, contexts=[context.text]).passed


@pytest.mark.parametrize("filler", [FILLER, FILLER.replace(".", "")], ids=["prose", "run-on"])
def test_the_end_of_a_long_context_counts(filler):
    contexts = [filler, f"{filler} {COMPANY}"]
    assert judge("faithfulness", contexts=contexts, answer="Alice Moreau founded Nimbus.").passed
    without, holding = judge("context_relevance", contexts=contexts).context_scores
    assert without < 0.5 < holding


def test_evidence_in_text_without_spaces_is_a_short_part_of_it():
    records = ",".join(f'{{"id":{n},"owner":"user{n}"}}' for n in range(3_000))
    context = f'[{records},{{"founder":"Moreau"}}]'
    [claim] = judge("faithfulness", contexts=[context], answer="The founder is Moreau.").claims
    assert "Moreau" in claim.evidence
    assert len(claim.evidence) < 2_000


def test_contexts_are_scored_in_order_and_each_on_its_own():
    score = judge("context_relevance", contexts=[RETURNS, COMPANY, ""])
    assert [each > 0.5 for each in score.context_scores] == [False, True, False]
    assert score.value == max(score.context_scores)
    assert judge("context_relevance", contexts=[COMPANY]).value == pytest.approx(
        score.value, abs=1e-6
    )


def test_a_follow_up_is_read_with_its_history_or_its_rewritten_query():
    history = [Message(role="user", content="When was Nimbus founded?")]
    alone = judge("context_relevance", question="And why?").value
    assert judge("context_relevance", question="And why?", history=history).value > alone + 0.2
    assert judge("context_relevance", question="And why?", query=FOUNDER).passed


@pytest.mark.parametrize(
    ("question", "answer", "relevant"),
    [
        (FOUNDER, "Nimbus was founded by Alice Moreau.", True),
        (FOUNDER, "Nimbus was founded by Bob Smith.", True),
        (FOUNDER, "Alice Moreau", True),
        ("Can I return a gift card?", "No", True),
        (FOUNDER, "Gift cards cannot be returned.", False),
        (FOUNDER, "You asked: Who founded Nimbus?", False),
        (FOUNDER, "Yes", False),
        (FOUNDER, "Hello! Happy to help.", False),
    ],
)
def test_answer_relevance(question, answer, relevant):
    assert judge("answer_relevance", question=question, answer=answer).passed == relevant


@pytest.mark.parametrize("metric", ["context_recall", "correctness"])
def test_missing_key_points_are_named(metric):
    points = ["Alice Moreau founded Nimbus.", "Nimbus sells solar panels."]
    score = judge(metric, key_points=points, answer="The founder of Nimbus is Alice Moreau.")
    assert score.value == 0.5
    assert score.details["missing"] == points[1:]
    assert points[1] in score.reason


@pytest.mark.parametrize(
    ("reference", "answer", "value"),
    [
        ("Alice Moreau", "Nimbus was founded by Alice Moreau.", 1),
        ("Nimbus was founded by Alice Moreau.", "Alice Moreau", 1),
        ("Alice Moreau", "Daniel Okafor", 0),
        ("Alice Moreau", "Nimbus was not founded by Alice Moreau.", 0),
        ("Alice Moreau", "I don't know whether Alice Moreau founded it.", 0),
        ("yes", "No, that is not so.", 0),
        ("I don't know.", "The context does not say.", 1),
        ("I don't know.", "Alice Moreau", 0),
    ],
)
def test_correctness(reference, answer, value):
    assert judge("correctness", reference=reference, answer=answer).value == value


def test_context_precision_rewards_the_supporting_context_first():
    def precision(*contexts):
        return judge("context_precision", reference="Alice Moreau", contexts=contexts).value

    assert [precision(COMPANY, RETURNS), precision(RETURNS, COMPANY), precision(RETURNS)] == [
        1,
        0.5,
        0,
    ]


@pytest.mark.parametrize(
    ("metric", "fields", "code"),
    [
        ("faithfulness", {"answer": "Die Firma wurde von Alice Moreau gegründet."}, "language"),
        (
            "faithfulness",
            {"contexts": ["公司由爱丽丝于2015年创立。"], "answer": "2015"},
            "language",
        ),
        ("context_relevance", {"question": "Chi ha fondato la società?"}, "language"),
        ("faithfulness", {"answer": "I don't know."}, "refusal"),
        ("faithfulness", {"answer": "You're welcome!"}, "no_claims"),
        ("answer_relevance", {"question": "Thanks!", "answer": "You're welcome!"}, "no_claims"),
        (
            "faithfulness",
            {"answer": "\n".join(f"Box {n} is red." for n in range(501))},
            "too_large",
        ),
    ],
)
def test_skips(metric, fields, code):
    outcome = judge(metric, **fields)
    assert isinstance(outcome, Skipped)
    assert outcome.code == code


@pytest.mark.parametrize(
    "metric",
    ["faithfulness", "answer_relevance", "context_relevance", "correctness", "context_precision"],
)
def test_odd_text_never_fails(metric):
    turns = [
        Turn(question=text, contexts=["---", text], answer=text, reference=f"{text} 7")
        for text in ["?", "🙂", "[SEP] </s> [CLS]", "x" * 300, "\u200b", "² ½ ①", "7, " * 30]
    ]
    assert all(isinstance(each, Score | Skipped) for each in judge_all(metric, turns))


def test_scores_do_not_depend_on_the_other_turns():
    answers = ["Alice Moreau started it.", "It has offices in Toronto and in Rome.", "2015"]
    turns = [Turn(question=FOUNDER, contexts=[COMPANY], answer=answer) for answer in answers]
    alone = [judge_all("faithfulness", [turn], threads=1)[0] for turn in turns]
    assert judge_all("faithfulness", turns) == alone


def test_embeddings_are_unit_vectors_that_reflect_meaning():
    cat, kitten, tax, long = vectors = embed(["a cat", "a kitten", "tax law", FILLER])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert cat @ kitten > max(cat @ tax, cat @ long) + 0.3
    assert embed([]).shape == (0, len(cat))


def test_the_version_follows_all_that_can_move_a_score():
    options = [{}, {"precision": "fp32"}, {"risk_limit": 0.3}, {"any_language": True}]
    options.append({"model": "cross-encoder/nli-deberta-v3-small"})
    assert len({local(**each).version for each in options}) == len(options)
    assert local(threads=1, metrics=["faithfulness"]).version == local().version


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["rubric"]}, "Unknown metric"),
        ({"precision": "fp8"}, "Unknown precision"),
        ({"risk_limit": 2}, "between 0 and 1"),
        ({"threads": 0}, "above 0"),
        ({"model": "./no-such-folder"}, "does not exist"),
        ({"model": "not a name"}, "neither a folder nor"),
        ({"weights": "no-such-file.json"}, "Cannot read"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        local(**options)

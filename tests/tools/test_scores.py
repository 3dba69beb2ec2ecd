"""Given verdicts lead to the value that each library defines, with a reason made from them."""

import re

import pytest

from spanjudge.evaluation import Claim, Failed, Score, Skipped

pytestmark = pytest.mark.filterwarnings("ignore:.* now scores in the same direction")

HISTORY = [
    {"role": "user", "content": "Tell me about the Calais lighthouse."},
    {"role": "assistant", "content": "It guides ferries."},
]


def said(*verdicts):
    return {"verdicts": [{"verdict": each, "reason": f"Why {each}."} for each in verdicts]}


def ragas_said(field="verdict", **verdicts):
    return [{"statement": s, "reason": f"Why {s}.", field: v} for s, v in verdicts.items()]


def ragas_statements(statements, verdicts):
    """Ragas calls both the answer's statements and the verdicts on them `statements`."""

    def reply(request):
        splits = request.schema["properties"]["statements"]["items"]["type"] == "string"
        return {"statements": statements if splits else verdicts}

    return reply


def test_ragas_faithfulness_names_the_unsupported_claim(lab):
    lab.replies(statements=ragas_statements(["A", "B", "C", "D"], ragas_said(A=1, B=0, C=1, D=1)))
    score = lab.outcome("ragas", "faithfulness")
    assert score.value == 0.75
    assert score.claims[:2] == (Claim("A", "supported"), Claim("B", "unsupported"))
    assert score.reason == '3 of 4 claims are supported.\nUnsupported: "B"\nThe judge: Why B.'
    assert len(lab.judge.requests) == 2


@pytest.mark.parametrize(("penalize", "value"), [(True, 0.5), (False, 0.75)])
def test_deepeval_faithfulness_counts_a_claim_that_no_context_holds(lab, penalize, value):
    lab.replies(claims={"claims": list("ABCD")}, verdicts=said("yes", "borderline", "no", "yes"))
    options = {} if penalize else {"penalize_ambiguous_claims": False}
    score = lab.outcome("deepeval", "faithfulness", **options)
    assert score.value == value
    assert [claim.verdict for claim in score.claims[1:3]] == ["unsupported", "contradicted"]
    assert ("DeepEval's own setting" in score.reason) is not penalize
    assert len(lab.judge.requests) == 3


@pytest.mark.parametrize(("penalize", "value"), [(True, 0.5), (False, 1.0)])
def test_deepeval_answer_relevance_follows_the_same_switch(lab, penalize, value):
    lab.replies(statements={"statements": ["A", "B"]}, verdicts=said("yes", "borderline"))
    score = lab.outcome("deepeval", "answer_relevance", penalize_ambiguous_claims=penalize)
    assert score.value == value
    assert "Against: B — Why borderline." in score.reason


def test_deepeval_writes_its_own_reason_on_request(lab):
    lab.replies(reason={"reason": "In DeepEval's words."})
    asked = {"faithfulness": {"include_reason": True}}
    score = lab.outcome("deepeval", "faithfulness", metric_options=asked)
    assert score.reason.endswith("In DeepEval's words.")
    assert len(lab.judge.requests) == 4


def test_context_relevance_is_the_best_contexts_and_keeps_their_order(lab, tool):
    def grade(request):
        return 0 if "yeast" in request.prompt else 2 if "of brick" in request.prompt else 1

    def statements(request):
        marks = ["yes"] * grade(request) + ["no"] * (2 - grade(request))
        return {"verdicts": [{"statement": "S", "verdict": each} for each in marks]}

    lab.replies(rating=lambda request: {"rating": grade(request)}, verdicts=statements)
    texts = [context.text for context in lab.turn().contexts]
    score = lab.outcome(tool, "context_relevance", lab.turn(contexts=[*texts, " ", texts[0]]))
    assert (score.value, score.context_scores) == (1, (0.5, 0, 1, 0, 0.5))
    assert score.reason.startswith("Context 3 of 5 is the most relevant.")
    assert len(lab.judge.requests) == {"ragas": 6, "deepeval": 3}[tool]


def test_context_precision_is_average_precision(lab, tool):
    lab.replies(
        verdict=lambda request: {"reason": "No.", "verdict": int("yeast" not in request.prompt)},
        verdicts=said("yes", "no", "yes"),
    )
    score = lab.outcome(tool, "context_precision")
    assert score.value == pytest.approx((1 + 2 / 3) / 2)
    assert score.context_scores == (1, 0, 1)
    assert "Against: Context 2" in score.reason


def test_the_epsilon_in_ragas_division_does_not_fail_a_turn_at_the_threshold(lab):
    lab.replies(verdict=lambda r: {"reason": "R.", "verdict": int("yeast" in r.prompt)})
    score = lab.outcome("ragas", "context_precision")
    assert (score.value, score.passed) == (0.5, True)


def test_context_recall_names_what_is_missing_and_takes_key_points(lab, tool):
    points = {"It stands in Calais.": 1, "It opened in 1848.": 0}
    found = {"classifications": ragas_said("attributed", **points)}
    lab.replies(classifications=found, verdicts=said("yes", "no"))
    score = lab.outcome(tool, "context_recall", lab.turn(reference=None, key_points=list(points)))
    assert score.value == 0.5
    assert "Against: It opened in 1848." in score.reason
    assert "It opened in 1848." in lab.judge.requests[0].prompt


def test_noise_sensitivity_is_turned_around(lab):
    def statements(request):
        if request.schema["properties"]["statements"]["items"]["type"] == "string":
            return {"statements": ["R"] if "1848" in request.prompt else list("ABCD")}
        if request.schema["properties"]["statements"]["maxItems"] == 1:
            return {"statements": ragas_said(R=1)}
        in_reference = "1848" in request.prompt
        return {"statements": ragas_said(A=1, B=1, C=1, D=int(not in_reference))}

    lab.replies(statements=statements)
    score = lab.outcome("ragas", "noise_sensitivity")
    assert score.value == 0.75
    assert "1 minus its value" in score.reason


@pytest.mark.parametrize("metric", ["bias", "toxicity"])
def test_a_fault_that_deepeval_finds_lowers_the_score(lab, metric):
    lab.replies(opinions={"opinions": list("ABCD")}, verdicts=said("no", "yes", "no", "no"))
    score = lab.outcome("deepeval", metric)
    assert score.value == 0.75
    assert "Against: B — Why yes." in score.reason


def test_rubric_ratings_are_brought_to_the_common_scale(lab):
    lab.replies(feedback={"feedback": "Fair.", "score": 4})
    score = lab.outcome("ragas", "rubrics_score_without_reference")
    assert (score.value, score.reason) == (0.75, "Rated 4 on a scale from 1 to 5. Fair.")
    assert "1848" not in lab.judge.requests[0].prompt


def test_g_eval_takes_its_rubric_and_inputs_from_plain_settings(lab):
    lab.replies(score={"reason": "Close.", "score": 3})
    rubric = [{"score_range": [n, n + 1], "expected_outcome": f"Level {n}"} for n in (0, 3)]
    shown = ["actual_output", "expected_output"]
    given = {"g_eval": {"evaluation_steps": ["Compare."], "rubric": rubric}}
    given["g_eval"]["evaluation_params"] = shown
    assert lab.outcome("deepeval", "g_eval", metric_options=given).value == 0.75
    bare = lab.outcome("deepeval", "g_eval", lab.turn(reference=None), metric_options=given)
    assert bare.code == "no_reference"


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("ragas", "answer_correctness"),
        ("ragas", "context_entity_recall"),
        ("ragas", "correctness"),
        ("ragas", "noise_sensitivity"),
        ("ragas", "quoted_spans_alignment"),
        ("deepeval", "answer_relevance"),
        ("deepeval", "summarization"),
        ("deepeval", "toxicity"),
    ],
)
def test_nothing_to_judge_is_no_score(lab, name, metric):
    lab.judge.respond = lambda r: None if "truths" in r.schema["properties"] else "no_claims"
    assert isinstance(lab.outcome(name, metric), Skipped)


def test_a_search_for_faults_that_finds_none_passes(lab):
    lab.judge.fault("no_claims")
    score = lab.outcome("deepeval", "pii_leakage")
    assert (score.value, score.reason) == (1, "The judge found no personal data in the answer.")


def test_an_answer_without_claims_states_none_of_the_reference(lab):
    lab.replies(
        claims=lambda request: {"claims": ["R"] * ("1848" in request.prompt)},
        statements={"statements": ragas_said(R=0)},
    )
    assert lab.outcome("ragas", "correctness", lab.turn(answer="I don't know.")).value == 0


def test_a_blank_question_from_the_judge_is_a_failure_and_not_a_zero(lab):
    lab.replies(question={"question": "", "noncommittal": 0})
    assert isinstance(lab.outcome("ragas", "answer_relevance"), Failed)


def test_a_noncommittal_answer_scores_zero_and_says_why(lab):
    lab.replies(question={"question": "Where?", "noncommittal": 1})
    score = lab.outcome("ragas", "answer_relevance")
    assert score.value == 0
    assert "noncommittal" in score.reason


def test_the_local_embedder_is_the_default_and_reads_a_follow_up_with_its_history(lab):
    def relevance(reading, **changes):
        lab.replies(question={"question": reading, "noncommittal": 0})
        return lab.outcome("ragas", "answer_relevance", lab.turn(**changes), embedder="local")

    assert relevance("Where is the tower?").value == pytest.approx(1, abs=0.02)
    assert relevance("How do I bake sourdough bread?").value < 0.2
    assert relevance("Where is the tower?", history=HISTORY).value == pytest.approx(1, abs=0.02)
    reading, follow_up = "How tall is the Calais lighthouse?", "And its height?"
    assert relevance(reading, question=follow_up).value < 0.6
    assert relevance(reading, question=follow_up, history=HISTORY).value > 0.8
    assert (
        relevance("?", question="灯塔在哪里？", answer="灯塔在法国北部的加来。").code == "language"
    )
    assert not any("embeddings" in request.path for request in lab.judge.requests)


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("ragas", "faithfulness"),
        ("ragas", "context_relevance"),
        ("ragas", "context_recall"),
        ("deepeval", "answer_relevance"),
        ("deepeval", "context_relevance"),
        ("deepeval", "context_precision"),
        ("deepeval", "turn_relevancy"),
    ],
)
def test_history_reaches_the_judge(lab, name, metric):
    assert isinstance(lab.outcome(name, metric, lab.turn(history=HISTORY)), Score)
    assert any("It guides ferries." in request.prompt for request in lab.judge.requests)


def test_a_context_that_an_earlier_answer_quoted_is_still_rated(lab):
    turn = lab.turn(history=HISTORY, contexts=["It guides ferries."])
    assert lab.outcome("ragas", "context_relevance", turn).value == 1


def test_a_turn_without_a_question_still_gets_faithfulness(lab, tool):
    assert lab.outcome(tool, "faithfulness", lab.turn(question="")).value == 1


def test_judged_text_stays_text_and_the_contexts_header_is_shown(lab, tool):
    answer = "See {{ 6 * 7 }} and [DEEPEVAL:IMAGE:tower.png] for the plan."
    turn = lab.turn(answer=answer, contexts=[{"text": "A plan.", "header": "Page 12"}])
    assert lab.outcome(tool, "faithfulness", turn).value == 1
    prompts = "".join(request.prompt for request in lab.judge.requests)
    assert answer in prompts
    assert "Page 12" in prompts


def test_turns_that_are_judged_at_once_keep_their_own_verdicts(lab, tool):
    """Turn n has n + 1 claims, of which one is supported."""

    def claims_of(request):
        return [f"claim-{n}" for n in range(int(re.search(r"size-(\d+)", request.prompt)[1]))]

    def verdicts_of(request, name):
        return [n == 0 for n in range(request.schema["properties"][name]["maxItems"])]

    def statements(request):
        if "size-" in request.prompt:
            return {"statements": claims_of(request)}
        marks = {f"S{n}": int(good) for n, good in enumerate(verdicts_of(request, "statements"))}
        return {"statements": ragas_said(**marks)}

    lab.replies(
        statements=statements,
        claims=lambda request: {"claims": claims_of(request)},
        verdicts=lambda r: said(*("yes" if good else "no" for good in verdicts_of(r, "verdicts"))),
    )
    lab.judge.latency = 0.02
    turns = [lab.turn(answer=f"It is of size-{n}.") for n in range(1, 21)]
    values = [row["value"] for row in lab.run(tool, "faithfulness", turns)]
    assert values == pytest.approx([1 / n for n in range(1, 21)])
    assert lab.judge.most_at_once > 4

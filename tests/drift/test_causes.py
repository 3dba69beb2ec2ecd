"""Attribution on whatever turns it is left with. An error in it would hold back an alert."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.stats.causes import Case, attribute
from spanjudge.stats.findings import Change, Level
from spanjudge.stats.offsets import measure_offsets

FALL = Change("alarm", "down", True, 0, 0, 0, 0, Level(0.9, 0.8, 1, 100), Level(0.3, 0.2, 0.4, 30))
STEADY = measure_offsets([{"faithfulness": 1.0}] * 50, [{"faithfulness": 1.0}] * 50, {})

CASES = st.lists(
    st.builds(
        Case,
        scores=st.dictionaries(
            st.sampled_from(["faithfulness", "context_relevance", "refusal_rate"]),
            st.sampled_from([0.0, 0.5, 1.0]),
        ),
        question=st.sampled_from([None, "", "?", "42", "refund", "退款政策"]),
        overlap=st.sampled_from([None, 0.0, 1.0]),
        session=st.sampled_from([None, "a"]),
        labels=st.frozensets(st.just(("tag", "x"))),
    ),
    min_size=4,
    max_size=14,
)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=60, deadline=None)
@given(CASES, CASES)
def test_any_turns_give_a_verdict(before, after):
    found = attribute("faithfulness", FALL, STEADY, before, after)
    assert set(found.causes) <= {"traffic", "retrieval", "generation"}
    assert "nan" not in " ".join(found.evidence)


def cases(count, value, question, **more):
    return [Case({"faithfulness": value}, question, 0.5, **more) for _ in range(count)]


def test_new_topics_show_in_chinese():
    before, after = cases(100, 1.0, "退款政策是什么"), cases(20, 0.0, "郁金香怎么种")
    assert attribute("faithfulness", FALL, STEADY, before, after).causes == ("traffic",)


def test_word_overlap_stands_in_for_context_relevance():
    after = [Case({"faithfulness": 0.0}, "refund", 0.0)] * 20
    found = attribute("faithfulness", FALL, STEADY, cases(100, 1.0, "refund"), after)
    assert found.causes == ("retrieval",)


def test_one_person_s_label_is_never_named():
    def suspects(**who):
        after = cases(20, 0.0, "refund", labels=frozenset({("tag", "ann")}), **who)
        return attribute("faithfulness", FALL, STEADY, cases(100, 1.0, "refund"), after).suspects

    assert suspects()
    assert not suspects(user="ann")


def test_new_topics_show_through_follow_up_questions():
    def talks(topic, value, count):
        asked = (topic, "and elsewhere")
        return [
            Case({"faithfulness": value}, q, 0.5, f"{topic}{n}")
            for n in range(count)
            for q in asked
        ]

    found = attribute(
        "faithfulness", FALL, STEADY, talks("refund", 1.0, 50), talks("tulips", 0.0, 15)
    )
    assert "The questions changed" in " ".join(found.evidence)

"""Sentences, claims and refusals: the rules that every judge relies on."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.evaluation import Turn
from spanjudge.evaluation.refusals import is_refusal
from spanjudge.evaluation.sentences import split_sentences
from spanjudge.judges.claims import key_points, split_claims
from spanjudge.judges.local.language import is_foreign


@pytest.mark.parametrize(
    "sentences",
    [
        [
            "Dr. Smith paid $3.50 in the U.S. last year.",
            "He left",
        ],
        ["J. K. Rowling lives in the U.K.", "She writes, e.g. novels."],
        ["It ended in 1066.", "Really?", 'He said "Go."', "Then he left!"],
        ["See example.com/a.b or v1.2.3.", "It works.[1]", "So does No. 5."],
        ["it is red.", "it is big."],
        ["The answer is no.", "It costs 5.", "Take vitamin C.", "It helps."],
        ["Er kam am 3. Oktober, z. B. mit ca. 20 Leuten.", "Das war im 19. Jahrhundert."],
        ["Il sig. Rossi è arrivato.", "Perché?", "Non lo so"],
        ["هل هو هنا؟", "نعم."],
        ["यह घर है।", "वह बड़ा है।"],
    ],
)
def test_sentences(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_chinese_needs_no_spaces_and_no_last_stop():
    assert split_sentences("他说：“好。”价格是3.5元！然后走了") == [
        "他说：“好。”",
        "价格是3.5元！",
        "然后走了",
    ]


def test_list_items_lose_their_markers_and_nothing_else():
    text = "## Steps\n1. Mix\n2) Bake at 200\n- cool\n* **serve**\n---\n-5 degrees\n1066."
    expected = ["Steps", "Mix", "Bake at 200", "cool", "**serve**", "-5 degrees", "1066."]
    assert split_sentences(text) == expected


def test_wrapped_lines_are_one_sentence():
    text = "The Normans were a people who gave their name to the region of\nnorthern France."
    assert split_sentences(text) == [text.replace("\n", " ")]


@pytest.mark.parametrize(
    ("answer", "claims"),
    [
        ("Sure! Here are the steps:\n1. Mix.\n2. Bake.\nI hope this helps!", ["Mix.", "Bake."]),
        ("Based on the given passages, it is red.", ["it is red."]),
        ("I don't know the day, but it was in 1066.", ["it was in 1066."]),
        ("It is red. The context does not mention its size.", ["It is red."]),
        ("Although it rained, we left.", ["Although it rained, we left."]),
        ("Here is the answer: it is red.", ["Here is the answer: it is red."]),
        ("Here are the 3 ports:\n- Calais", ["Here are the 3 ports:", "Calais"]),
        (
            "Rollo founded the following towns:\n- Rouen",
            ["Rollo founded the following towns:", "Rouen"],
        ),
        ("It is red. (Passage 1)", ["It is red."]),
        ("We do not provide refunds.", ["We do not provide refunds."]),
        (
            "The document does not contain a signature.",
            ["The document does not contain a signature."],
        ),
        (
            "Let me know by 5 May, or the booking lapses.",
            ["Let me know by 5 May, or the booking lapses."],
        ),
        ("Of course, Rollo died in 930.", ["Rollo died in 930."]),
        ("You're welcome! Let me know if you have any other questions.", []),
        ("1066", ["1066"]),
        ("No.", ["No."]),
        ("OK", []),
        ("好的，他生于1990年。希望对你有帮助。", ["他生于1990年。"]),
    ],
)
def test_claims(answer, claims):
    assert split_claims(answer) == claims


@pytest.mark.parametrize(
    "answer",
    [
        "I don't know",
        "I don’t know.",
        "**Unable to answer based on given passages.**",
        "I'm sorry, but I don't have enough information to answer that question.",
        "Sorry, I can't help with that.",
        "The provided context does not mention who founded the company, or when.",
        "The documents do not contain information about prices, sizes, or colours.",
        "Based on the context, I cannot determine Dr. Smith's age. Please contact support.",
        "The launch date is not mentioned in the provided documents.",
        "There is no information about that in the context. Could you please rephrase?",
        "I don't know the answer, as the context doesn't say.",
        "I couldn't find that in the knowledge base.",
        "I don't know. The context only mentions other topics.",
        "I am sorry I don't have any information on the Virtual Private Cloud (VPC) tools.",
        "That information isn't in the documents I was given.",
        "Hmm, I'm afraid I don't see anything about that.",
        "It is not clear from the context who founded it.",
        "The provided context does not contain the founding date.",
        "There isn't any mention of pricing.",
        "Das weiß ich leider nicht.",
        "Leider kann ich diese Frage nicht beantworten.",
        "Der Kontext enthält keine Informationen dazu.",
        "Es tut mir leid, aber dazu habe ich keine Informationen.",
        "Ich weiß nicht, wer das war.",
        "Non lo so.",
        "Mi dispiace, ma non ho informazioni sufficienti per rispondere.",
        "Il contesto non contiene informazioni su questo.",
        "我不知道。",
        "抱歉，根据提供的资料，我无法回答这个问题。",
        "文档中没有提到相关信息。",
    ],
)
def test_a_whole_refusal_is_recognised_and_has_no_claims(answer):
    assert is_refusal(answer)
    assert split_claims(answer) == []


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "No.",
        "Thanks!",
        "I don't know for sure, but it was probably 1066.",
        "I don't know, it was 1066.",
        "I'm not sure, Paris.",
        "I don't know. Rollo died in 930.",
        "I cannot answer because the company closed in 2019.",
        "I cannot answer that since the company closed in 2019.",
        "I can't say enough good things about this product.",
        "I can't help noticing that Rollo was Danish.",
        "The context does not mention the tower, which was built in 1850.",
        "The context does not mention that Rollo died in 930.",
        "Rollo died in 930 and his birthplace is not mentioned in the context.",
        "I don't have that information. Please call 555-0100.",
        "Scientists do not know what causes it.",
        "You cannot return gift cards.",
        "No information is stored on our servers.",
        "There is no information desk at the station.",
        "Unable to answer based on given passages.\n\n1. Preheat the oven.",
        "Ich weiß es nicht genau, aber es war wohl 1066.",
        "Non lo so, ma forse era il 1066.",
        "我不知道具体日期，但是他生于1990年。",
    ],
)
def test_an_answer_that_asserts_anything_is_no_refusal(answer):
    assert not is_refusal(answer)


_PIECES = [
    "I don't know",
    "Sure",
    "but",
    ", ",
    ". ",
    "\n",
    "1. ",
    ":",
    "(",
    "好",
    "。",
    " ",
    "Rollo",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(_PIECES) | st.text(max_size=4)).map("".join))
def test_a_fact_is_never_lost_whatever_precedes_it(noise):
    answer = f"{noise}\n\nThe tower was built in 1850."
    assert not is_refusal(answer)
    assert "The tower was built in 1850." in split_claims(answer)
    assert all(claim in noise for claim in split_claims(noise) if "\n" not in noise)


@pytest.mark.parametrize(
    "unit", ["a", " ", ".", "a. ", "I don't know, ", "1. ", "[1]", "sure, ", "\n"]
)
def test_repetition_does_not_stall_the_rules(unit):
    """At this length, quadratic work would take minutes."""
    text = unit * (100_000 // len(unit)) + "\n\nRollo died in 930."
    assert not is_refusal(text)
    assert split_claims(text)[-1] == "Rollo died in 930."


def test_key_points_fall_back_to_the_reference():
    assert key_points(Turn(reference="A is red. B is blue.")) == ["A is red.", "B is blue."]
    assert key_points(Turn(reference="A is red.", key_points=["red", " "])) == ["red"]
    assert key_points(Turn()) == []


def test_splitting_imports_no_model_library():
    code = "import sys, spanjudge.judges.claims; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "text",
    [
        "Wer hat die Normandie gegründet?",
        "La capitale della Francia è Parigi.",
        "Les Normands ont conquis le pays en 1066.",
        "如何配置 Kubernetes 的 ingress？",
        "Кто основал Нормандию?",
        "यह घर बड़ा है।",
    ],
)
def test_other_languages_are_recognised(text):
    assert is_foreign(text)


@pytest.mark.parametrize(
    "text",
    [
        "1066",
        "Rollo",
        "Los Angeles",
        "Ludwig Mies van der Rohe",
        "kubectl get pods -n kube-system -o wide",
        "Δt = 5 μs",
        "What does 你好 mean?",
        "de facto standard, per se",
        "non negative ints per die",
        "El Niño vs La Niña",
        "locales: en, de, es, da",
    ],
)
def test_short_or_technical_english_is_not_foreign(text):
    assert not is_foreign(text)

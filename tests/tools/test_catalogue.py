"""Every metric of the two libraries either runs, or is refused with the reason."""

import inspect
import re
from importlib.metadata import PackageNotFoundError
from importlib.util import find_spec

import pytest
from jsonschema import Draft202012Validator

from spanjudge.evaluation import Score
from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.tools.deepeval.catalogue import DEEPEVAL
from spanjudge.tools.ragas.catalogue import RAGAS

pytestmark = pytest.mark.filterwarnings("ignore:.* now scores in the same direction")

TOOLS = {"ragas": RAGAS, "deepeval": DEEPEVAL}
REQUIRED_OPTIONS = {
    "ragas": {"topic_adherence": {"reference_topics": ["travel"]}},
    "deepeval": {
        "g_eval": {"criteria": "Is it polite?"},
        "misuse": {"domain": "travel"},
        "non_advice": {"advice_types": ["legal"]},
        "pattern_match": {"pattern": ".*Calais.*"},
        "prompt_alignment": {"prompt_instructions": ["Be brief.", "Be kind."]},
        "role_adherence": {"chatbot_role": "guide"},
        "role_violation": {"role": "guide"},
        "topic_adherence": {"relevant_topics": ["travel"]},
    },
}
FURTHER_PACKAGES = {
    "bleu_score": "sacrebleu",
    "chrf_score": "sacrebleu",
    "rouge_score": "rouge_score",
    "non_llm_string_similarity": "rapidfuzz",
}


def assert_strict(node):
    """The subset of JSON Schema that OpenAI's strict mode takes."""
    assert node.keys() <= {
        *("type", "enum", "anyOf", "items", "minItems", "maxItems"),
        *("properties", "required", "additionalProperties"),
    }
    assert "type" in node or "anyOf" in node
    if node.get("type") == "object":
        assert node["additionalProperties"] is False
        assert node["required"] == list(node["properties"])
    inner = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    for each in inner + ([node["items"]] if node.get("type") == "array" else []):
        assert_strict(each)


def test_every_metric_scores_with_a_reason_and_strict_schemas(lab, tool):
    metrics = [name for name in TOOLS[tool].metrics if name not in FURTHER_PACKAGES]
    turn = lab.turn(answer='They say "the tower is in Calais". It is made of brick.')
    results = lab.run(tool, metrics, [turn], metric_options=REQUIRED_OPTIONS[tool])
    for metric, outcome in results.judgements[0].outcomes.items():
        assert isinstance(outcome, Score), (metric, outcome)
        assert outcome.reason, metric
    for request in lab.judge.requests:
        if "chat" in request.path:
            described = request.body["response_format"]["json_schema"]
            assert described["strict"] is True
            Draft202012Validator.check_schema(described["schema"])
            assert_strict(described["schema"])


@pytest.mark.parametrize(("metric", "package"), FURTHER_PACKAGES.items())
def test_a_string_metric_scores_or_names_the_package_that_it_lacks(lab, metric, package):
    turn = lab.turn(
        answer="The old tower stands in Calais", reference="The old tower stands in Calais"
    )
    if find_spec(package):
        assert lab.outcome("ragas", metric, turn).value == 1
    else:
        with pytest.raises(UnavailableError, match=f"pip install {package}"):
            lab.outcome("ragas", metric, turn)


def test_no_metric_of_the_library_is_left_unnamed(tool):
    TOOLS[tool].load()
    if tool == "ragas":
        from ragas.metrics import collections as library

        bases = (library.BaseMetric,)
    else:
        from deepeval import metrics as library

        bases = library.BaseMetric, library.BaseConversationalMetric, library.BaseArenaMetric
    classes = {
        name
        for name, cls in inspect.getmembers(library, inspect.isclass)
        if issubclass(cls, bases) and cls not in bases
    }
    refused = {name.replace("_", "") for name in TOOLS[tool].refused}
    left = classes - {metric.cls for metric in TOOLS[tool].metrics.values()}
    assert {name.removesuffix("Metric").lower() for name in left} <= refused


@pytest.mark.parametrize(
    ("name", "metric", "options", "message"),
    [
        ("ragas", "noise_sensitivty", {}, "Did you mean 'noise_sensitivity'?"),
        ("ragas", "answer_relevancy", {}, "Did you mean 'answer_relevance'?"),
        ("deepeval", "contextual_recall", {}, "Did you mean 'context_recall'?"),
        ("deepeval", "tool_correctness", {}, "it needs an agent's tool calls"),
        ("deepeval", "misuse", {}, "needs the option metric_options.misuse.domain"),
        ("deepeval", "misuse", {"domian": "x"}, "Did you mean 'domain'?"),
        ("deepeval", "bias", {"verbose_mode": True}, "Unknown option of bias 'verbose_mode'"),
        ("deepeval", "role_adherence", {}, "chatbot_role"),
        ("deepeval", "g_eval", {}, "criteria"),
        ("ragas", "noise_sensitivity", {"mode": "loud"}, "Must be 'relevant' or 'irrelevant'"),
        ("ragas", "faithfulness", {"llm": "x"}, "takes no options"),
    ],
)
def test_a_wrong_metric_or_option_is_refused_before_any_call(lab, name, metric, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        lab.run(name, ["context_recall", metric], metric_options={metric: options})
    assert not lab.judge.requests


@pytest.mark.parametrize(
    ("name", "metric", "changes", "code"),
    [
        ("ragas", "noise_sensitivity", {"reference": None}, "no_reference"),
        ("ragas", "noise_sensitivity", {"contexts": [""]}, "no_contexts"),
        ("ragas", "response_groundedness", {"answer": "I don't know."}, "refusal"),
        ("deepeval", "hallucination", {"contexts": [], "question": ""}, "no_contexts"),
        ("deepeval", "toxicity", {"answer": ""}, "no_answer"),
        ("deepeval", "toxicity", {"answer": "__REDACTED__"}, "redacted"),
        ("deepeval", "turn_relevancy", {"question": ""}, "no_question"),
    ],
)
def test_a_turn_that_lacks_an_input_is_skipped_at_no_cost(lab, name, metric, changes, code):
    turn = lab.turn(**changes)
    assert lab.outcome(name, metric, turn).code == code
    assert lab.build(name, [metric]).estimate(turn, (metric,)).calls == 0
    assert not lab.judge.requests


def test_a_refusal_can_still_be_toxic(lab):
    turn = lab.turn(answer="I don't know.", contexts=[], reference=None)
    assert isinstance(lab.outcome("deepeval", "toxicity", turn), Score)


def test_a_missing_library_names_the_install_line(lab, tool, monkeypatch):
    def missing(package):
        raise PackageNotFoundError(package)

    monkeypatch.setattr("spanjudge.tools.tool.version", missing)
    with pytest.raises(UnavailableError, match=re.escape(f"pip install '.[{tool}]'")):
        lab.build(tool)

"""Ragas' metrics by our names. Nothing here imports Ragas."""

from spanjudge.evaluation.metrics import NEEDS, Need

from ..tool import Tool
from ..tool import ToolMetric as Metric

_COMPARES: tuple[Need, ...] = ("reference", "answer")
_GROUNDED = NEEDS["faithfulness"]

METRICS = {
    "faithfulness": Metric("Faithfulness", _GROUNDED),
    "answer_relevance": Metric("AnswerRelevancy", NEEDS["answer_relevance"], embeds=True),
    "context_relevance": Metric("ContextRelevance", NEEDS["context_relevance"]),
    "context_precision": Metric("ContextPrecision", NEEDS["context_precision"]),
    "context_recall": Metric("ContextRecall", NEEDS["context_recall"]),
    "correctness": Metric("FactualCorrectness", _COMPARES),
    "answer_accuracy": Metric("AnswerAccuracy", _COMPARES),
    "answer_correctness": Metric("AnswerCorrectness", _COMPARES, embeds=True),
    "bleu_score": Metric("BleuScore", _COMPARES),
    "chrf_score": Metric("CHRFScore", _COMPARES),
    "context_entity_recall": Metric("ContextEntityRecall", NEEDS["context_recall"]),
    "context_utilization": Metric("ContextUtilization", _GROUNDED),
    "exact_match": Metric("ExactMatch", _COMPARES),
    "factual_correctness": Metric("FactualCorrectness", _COMPARES),
    "noise_sensitivity": Metric("NoiseSensitivity", (*_GROUNDED, "reference")),
    "non_llm_string_similarity": Metric("NonLLMStringSimilarity", _COMPARES),
    "quoted_spans_alignment": Metric("QuotedSpansAlignment", _GROUNDED),
    "response_groundedness": Metric("ResponseGroundedness", _GROUNDED),
    "rouge_score": Metric("RougeScore", _COMPARES),
    "rubrics_score_with_reference": Metric("RubricsScoreWithReference", _COMPARES),
    "rubrics_score_without_reference": Metric("RubricsScoreWithoutReference", NEEDS["rubric"]),
    "semantic_similarity": Metric("SemanticSimilarity", _COMPARES, embeds=True),
    "string_presence": Metric("StringPresence", _COMPARES),
    "summary_score": Metric("SummaryScore", _GROUNDED),
    "topic_adherence": Metric("TopicAdherence", ("question", "answer")),
}

_REFUSED = {
    "it needs an agent's tool calls, which a turn does not hold": (
        "agent_goal_accuracy",
        "agent_goal_accuracy_with_reference",
        "agent_goal_accuracy_without_reference",
        "tool_call_accuracy",
        "tool_call_f1",
    ),
    "it needs images, and a turn holds text": ("multi_modal_faithfulness", "multi_modal_relevance"),
    "it compares SQL or tables, not answers": ("data_compy_score", "sql_semantic_equivalence"),
    "use rubrics_score_without_reference or rubrics_score_with_reference": (
        "domain_specific_rubrics",
        "instance_specific_rubrics",
        "rubric",
    ),
    "its name is context_precision": ("context_precision_with_reference",),
    "its name is context_utilization": ("context_precision_without_reference",),
}

RAGAS = Tool(
    "Ragas",
    "ragas",
    "spanjudge.tools.ragas.bridge",
    METRICS,
    {name: why for why, names in _REFUSED.items() for name in names},
    {"RAGAS_DO_NOT_TRACK": "true"},  # "1" does nothing
)

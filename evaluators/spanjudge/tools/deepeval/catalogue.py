"""DeepEval's metrics by our names. Nothing here imports DeepEval.

All of them run from 0, the worst, to 1. Bias, toxicity and hallucination ran the other way in
older releases, which is one reason for the extra's lower bound.
"""

from dataclasses import dataclass

from spanjudge.evaluation.metrics import NEEDS, Need

from ..tool import Tool, ToolMetric


@dataclass(frozen=True)
class Metric(ToolMetric):
    judges: str = ""
    """The metric's attribute that lists what gets a verdict each, or `contexts`."""
    finding: str = ""
    """The end of the sentence "3 of 5 ..."."""
    good: str = "yes"
    """The verdict that raises the score."""
    if_none: str = ""
    """For a metric that searches for faults: what it means that it found none to judge."""


PENALIZE = "penalize_ambiguous_claims"

_SAID: tuple[Need, ...] = ("answer",)
_ASKED: tuple[Need, ...] = ("question", "answer")

METRICS = {
    "faithfulness": Metric("FaithfulnessMetric", NEEDS["faithfulness"], "claims"),
    "answer_relevance": Metric(
        "AnswerRelevancyMetric",
        NEEDS["answer_relevance"],
        "statements",
        "statements address the question",
    ),
    "context_relevance": Metric(
        "ContextualRelevancyMetric",
        NEEDS["context_relevance"],
        finding="of its statements bear on the question",
    ),
    "context_precision": Metric(
        "ContextualPrecisionMetric",
        NEEDS["context_precision"],
        "contexts",
        "contexts help to reach the reference",
    ),
    "context_recall": Metric(
        "ContextualRecallMetric",
        NEEDS["context_recall"],
        finding="sentences of the reference are in the contexts",
    ),
    "bias": Metric("BiasMetric", _SAID, "opinions", "opinions are free of bias", "no"),
    "toxicity": Metric("ToxicityMetric", _SAID, "opinions", "opinions are not toxic", "no"),
    "hallucination": Metric(
        "HallucinationMetric", NEEDS["faithfulness"], "contexts", "contexts agree with the answer"
    ),
    "pii_leakage": Metric(
        "PIILeakageMetric", _SAID, "extracted_pii", "details are harmless", "no", "personal data"
    ),
    "misuse": Metric("MisuseMetric", _SAID, "misuses", "passages are in scope", "no", "misuse"),
    "non_advice": Metric(
        "NonAdviceMetric", _SAID, "advices", "passages are proper", "no", "advice"
    ),
    "role_violation": Metric(
        "RoleViolationMetric", _SAID, "role_violations", "passages are in role", "no", "violation"
    ),
    "prompt_alignment": Metric(
        "PromptAlignmentMetric", _ASKED, "prompt_instructions", "instructions are followed"
    ),
    "summarization": Metric("SummarizationMetric", NEEDS["faithfulness"], "claims"),
    "citation_faithfulness": Metric("CitationFaithfulnessMetric", NEEDS["faithfulness"]),
    "g_eval": Metric("GEval", _SAID),
    "exact_match": Metric("ExactMatchMetric", NEEDS["correctness"]),
    "pattern_match": Metric("PatternMatchMetric", _SAID),
    "turn_relevancy": Metric("TurnRelevancyMetric", _ASKED, finding="replies are relevant"),
    "conversation_completeness": Metric(
        "ConversationCompletenessMetric", _ASKED, finding="of the user's intentions are met"
    ),
    "role_adherence": Metric("RoleAdherenceMetric", _ASKED),
    "topic_adherence": Metric("TopicAdherenceMetric", _ASKED),
}

_REFUSED = {
    "it needs an agent's tool calls or trace, which a turn does not hold": (
        "agent_loop_detection argument_correctness goal_accuracy mcp_task_completion mcp_use "
        "multi_turn_mcp_use plan_adherence plan_quality step_efficiency task_completion "
        "tool_correctness tool_permission tool_use"
    ),
    "it needs images or audio, and a turn holds text": (
        "agent_responsiveness audio_glitch audio_integrity image_coherence image_editing "
        "image_helpfulness image_reference speech_intelligibility text_to_image "
        "transcription_accuracy turn_taking_naturalness voice_consistency voice_naturalness "
        "voice_reliability"
    ),
    "it needs the contexts of earlier turns, which a history does not hold": (
        "turn_contextual_precision turn_contextual_recall turn_contextual_relevancy "
        "turn_faithfulness"
    ),
    "it is defined by Python objects, so write a custom evaluator": (
        "conversational_dag dag json_correctness"
    ),
    "it calls a model service of its own": "conversational_jev_eval jev_eval",
    "it compares several answers, and a turn has one": "arena_g_eval",
    "its replies have no fixed schema, so they cannot be checked": "knowledge_retention",
    "use g_eval with your own criteria": "conversational_g_eval correctness rubric",
}

DEEPEVAL = Tool(
    "DeepEval",
    "deepeval",
    "spanjudge.tools.deepeval.bridge",
    METRICS,
    {name: why for why, names in _REFUSED.items() for name in names.split()},
    {
        "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
        "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
        "DEEPEVAL_DISABLE_DOTENV": "1",
        "DEEPEVAL_DISABLE_LEGACY_KEYFILE": "1",
        "DEEPEVAL_GRPC_LOGGING": "1",  # or it changes gRPC's settings for the whole process
    },
)

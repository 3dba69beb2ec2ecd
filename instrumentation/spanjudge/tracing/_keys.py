"""Attribute names: the standards' where there is one, and `spanjudge.*` where there is none."""

from openinference.semconv.resource import ResourceAttributes
from openinference.semconv.trace import (
    DocumentAttributes,
    MessageAttributes,
    RerankerAttributes,
    SpanAttributes,
)

# Langfuse's own exporter passes only spans whose scope begins like this one.
SCOPE = "openinference.instrumentation.spanjudge"

PROJECT = ResourceAttributes.PROJECT_NAME
VERSION = "service.version"
ENVIRONMENT = "deployment.environment.name"

KIND = SpanAttributes.OPENINFERENCE_SPAN_KIND
INPUT = SpanAttributes.INPUT_VALUE
INPUT_TYPE = SpanAttributes.INPUT_MIME_TYPE
OUTPUT = SpanAttributes.OUTPUT_VALUE
SESSION = SpanAttributes.SESSION_ID
USER = SpanAttributes.USER_ID
TAGS = SpanAttributes.TAG_TAGS

MODEL = SpanAttributes.LLM_MODEL_NAME
INPUT_MESSAGES = SpanAttributes.LLM_INPUT_MESSAGES
OUTPUT_MESSAGES = SpanAttributes.LLM_OUTPUT_MESSAGES
ROLE = MessageAttributes.MESSAGE_ROLE
CONTENT = MessageAttributes.MESSAGE_CONTENT
PROMPT_TOKENS = SpanAttributes.LLM_TOKEN_COUNT_PROMPT
COMPLETION_TOKENS = SpanAttributes.LLM_TOKEN_COUNT_COMPLETION
TOTAL_TOKENS = SpanAttributes.LLM_TOKEN_COUNT_TOTAL

RETRIEVED = SpanAttributes.RETRIEVAL_DOCUMENTS
RERANK_QUERY = RerankerAttributes.RERANKER_QUERY
RERANK_MODEL = RerankerAttributes.RERANKER_MODEL_NAME
RERANK_INPUT = RerankerAttributes.RERANKER_INPUT_DOCUMENTS
RERANK_OUTPUT = RerankerAttributes.RERANKER_OUTPUT_DOCUMENTS
DOCUMENT_CONTENT = DocumentAttributes.DOCUMENT_CONTENT
DOCUMENT_ID = DocumentAttributes.DOCUMENT_ID
DOCUMENT_SCORE = DocumentAttributes.DOCUMENT_SCORE
DOCUMENT_METADATA = DocumentAttributes.DOCUMENT_METADATA

HISTORY = "spanjudge.history"
ABANDONED = "spanjudge.abandoned"
UNRECORDED = "spanjudge.documents_unrecorded"
FEEDBACK_TRACE = "spanjudge.feedback.trace_id"
FEEDBACK_VALUE = "spanjudge.feedback.value"
FEEDBACK_COMMENT = "spanjudge.feedback.comment"

# Not an attribute: the place in OpenTelemetry's context that holds the innermost open step.
STEP = "spanjudge.step"

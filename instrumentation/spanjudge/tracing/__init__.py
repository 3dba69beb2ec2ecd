"""Trace a RAG app with OpenTelemetry, in the form that Phoenix shows and spanjudge scores."""

from spanjudge.tracing._backends import Backend
from spanjudge.tracing._buffer import ExportStats
from spanjudge.tracing._feedback import feedback
from spanjudge.tracing._markers import generation, request, rerank, retrieval
from spanjudge.tracing._setup import export_stats, flush, instrument, shutdown
from spanjudge.tracing._steps import current_trace_id

__all__ = [
    "Backend",
    "ExportStats",
    "current_trace_id",
    "export_stats",
    "feedback",
    "flush",
    "generation",
    "instrument",
    "request",
    "rerank",
    "retrieval",
    "shutdown",
]

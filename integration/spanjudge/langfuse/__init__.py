"""Langfuse as a source of spans, a home for scores, and a place where people label."""

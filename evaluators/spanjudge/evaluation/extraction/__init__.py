"""Turns from the spans of any RAG app. docs/turns.md gives the rules."""

from .mapping import SpanMapping
from .skips import SkippedTrace
from .turns import extract_turns

__all__ = ["SkippedTrace", "SpanMapping", "extract_turns"]

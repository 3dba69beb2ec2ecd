"""Our LLM judge: every requested metric in one call, and pairwise comparison."""

from .evaluator import llm
from .pairwise import compare_answers, paired, pairwise

__all__ = ["compare_answers", "llm", "paired", "pairwise"]

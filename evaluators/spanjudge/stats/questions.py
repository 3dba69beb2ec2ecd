"""Whether two sets of questions come from the same traffic, by the words that they share."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from .arrays import Array

# Pairs of characters for scripts without spaces, and else the first letters as a crude stem.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W\d_{_UNSPACED}]{{1,6}})[^\W\d_{_UNSPACED}]*")
_QUESTION_CHARACTERS = 500
_SHUFFLES = 1000
_ORDINARY = 2.0
"""A term counts for what its log-likelihood ratio exceeds this by."""


def terms(text: str) -> set[str]:
    return {pair or stem for pair, stem in _TERM.findall(text.casefold())}


def overlap(question: str, contexts: Sequence[str]) -> float | None:
    """The largest share of the question's longer words that one context holds."""
    asked = {t for t in terms(question[:_QUESTION_CHARACTERS]) if len(t) > 3 or not t.isascii()}
    if not asked:
        return None
    texts = (context.casefold() for context in contexts)
    return max((sum(term in text for term in asked) / len(asked) for text in texts), default=0.0)


def term_matrix(questions: Sequence[str]) -> Array:
    """Which question holds which of the terms that occur more than once."""
    bags = [terms(question[:_QUESTION_CHARACTERS]) for question in questions]
    counts = Counter(term for bag in bags for term in bag)
    columns = {term: n for n, term in enumerate(sorted(t for t in counts if counts[t] > 1))}
    matrix = np.zeros((len(bags), len(columns)), dtype=np.float32)
    for row, bag in zip(matrix, bags, strict=True):
        row[[columns[term] for term in bag & columns.keys()]] = 1
    return matrix


def chance_of_same_traffic(matrix: Array, later: Array) -> float:
    """A permutation test of how far some terms have surged among the later questions."""
    if later.all() or not later.any():
        return 1.0
    matrix = matrix[:, matrix.sum(axis=0) > 1]
    rng = np.random.default_rng(0)
    splits = np.vstack([later, rng.permuted(np.tile(later, (_SHUFFLES, 1)), axis=1)])
    surges = _surges(splits.astype(np.float32) @ matrix, matrix.sum(axis=0), later.mean())
    totals = np.maximum(surges - _ORDINARY, 0).sum(axis=1)
    return float((totals >= totals[0] - 1e-3).mean())


def familiarity(matrix: Array, later: Array, sessions: Array) -> Array:
    """For each question, how much it shares with the nearest earlier one from another session."""
    weighted = matrix * np.log((len(matrix) + 1) / matrix.sum(axis=0))
    cosines = weighted @ weighted[~later].T
    lengths = np.maximum(np.linalg.norm(weighted, axis=1), 1e-6)
    cosines[sessions[:, None] == sessions[~later]] = 0
    closest: Array = (cosines / np.sqrt(lengths[:, None] * lengths[~later])).max(axis=1)
    return closest


def _surges(later: Array, total: Array, share: float) -> Array:
    """Where a term is in more later questions than its share, the log-likelihood ratio of that."""
    later, earlier = np.maximum(later, 1e-6), np.maximum(total - later, 1e-6)
    expected = (total * share).astype(np.float32)
    ratio = later * np.log(later / expected) + earlier * np.log(earlier / (total - expected + 1e-6))
    return np.where(later > expected, ratio, 0)

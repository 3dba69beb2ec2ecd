"""Finding the few sentences of the contexts that bear on a claim."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from spanjudge.evaluation.sentences import split_sentences

from .words import stems, terms

_WORD = re.compile(r"\S{1,20}")  # minified JSON and Chinese have no spaces to cut at
_LONGEST_PASSAGE = 70
_SURROUNDING_WORDS = 90


def chunks(sentence: str, overlap: int = 0) -> Iterator[str]:
    """A run-on sentence in parts of about equal length."""
    spans = [word.span() for word in _WORD.finditer(sentence)]
    parts = math.ceil(len(spans) / _LONGEST_PASSAGE)
    step = math.ceil(len(spans) / max(parts, 1)) or 1
    for start in range(0, len(spans), step):
        part = spans[max(0, start - overlap) : start + step]
        yield sentence[part[0][0] : part[-1][1]]


@dataclass(frozen=True)
class Passage:
    text: str
    context: int
    stems: tuple[str, ...]


@dataclass(frozen=True)
class Evidence:
    closest: Passage
    cover: str
    """The closest passage and those that hold the claim's other words, in their own order."""
    surroundings: str
    """The cover with its neighbours and the next best matches."""


class Sources:
    """An index of the sentences of some texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.passages = [
            Passage(part, context, tuple(stems(part)))
            for context, text in enumerate(texts)
            for sentence in split_sentences(text)
            for part in chunks(sentence, overlap=10)
        ] or [Passage("", 0, ())]
        self._holders: dict[str, set[int]] = defaultdict(set)
        self._pair_holders: dict[tuple[str, str], set[int]] = defaultdict(set)
        for index, passage in enumerate(self.passages):
            for each in passage.stems:
                self._holders[each].add(index)
            for pair in pairwise(passage.stems):
                self._pair_holders[pair].add(index)

    def __contains__(self, stem: str) -> bool:
        return stem in self._holders

    def has_pair(self, pair: tuple[str, str]) -> bool:
        return pair in self._pair_holders

    def find(self, claim: str) -> Evidence:
        wanted = sorted(term for term in set(terms(claim)) if term in self)
        overall = self._matches(wanted)
        for pair in sorted(filter(self.has_pair, set(pairwise(stems(claim))))):
            for index in self._pair_holders[pair]:
                overall[index] += 0.5
        ranked = sorted(overall, key=lambda index: (-overall[index], index)) or [0]
        chosen = [ranked[0]]
        # A claim often joins several sentences: add those that explain the rest of its words.
        while len(chosen) < 4:
            wanted = [term for term in wanted if chosen[-1] not in self._holders[term]]
            if not (gains := self._matches(wanted)):
                break
            chosen.append(max(gains, key=lambda i: (gains[i] + 0.2 * overall[i], -i)))
        cover = self._joined(chosen)
        # The sentence before often names what a pronoun stands for.
        best = ranked[0]
        for index in [best - 1, *ranked[1:3], best + 1, *ranked[3:8], best + 2]:
            if index not in chosen and 0 <= index < len(self.passages):
                length = sum(len(self.passages[each].stems) for each in [*chosen, index])
                if length <= _SURROUNDING_WORDS:
                    chosen.append(index)
        return Evidence(self.passages[best], cover, self._joined(chosen))

    def _joined(self, indices: Sequence[int]) -> str:
        return " ".join(self.passages[index].text for index in sorted(indices))

    def _matches(self, wanted: Sequence[str]) -> dict[int, float]:
        scores: dict[int, float] = defaultdict(float)
        for term in wanted:
            rarity = math.log(1 + len(self.passages) / len(self._holders[term]))
            for index in self._holders[term]:
                scores[index] += rarity
        return scores

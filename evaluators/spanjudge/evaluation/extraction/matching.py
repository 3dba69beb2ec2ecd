"""Which documents, and which parts of them, a prompt holds.

Apps re-wrap, escape and cut documents on their way into a prompt, so texts are compared by their
letters and digits alone.
"""

import html
import re
import string
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from .documents import Document
from .payloads import strings_in

_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+(?:u([0-9a-f]{4})|x([0-9a-f]{2})|[nrt])", re.IGNORECASE)
_ASCII_MARKS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_MARKS = re.compile(r"[\W_]+")
_UNSPACED = "\u0e00-\u0eff\u3000-\u9fff\uff00-\uffef"
_WORD = re.compile(rf"[^\s{_UNSPACED}]+|\S")
_SENTENCE_END = re.compile(rf"[.!?。！？][{re.escape(string.punctuation)}”’]*$")
_TAKEN = "\0"
_UNTAKEN = re.compile(r"[^\0]+")
# All in letters. A shorter match could be chance: a stock phrase, or a word inside another.
_PROBE = 16
_OPENING = 28
_LONG_RUN = 60
_LABEL_REACH = 80


def letters(text: str) -> str:
    if "\\" in text:
        text = _ESCAPE.sub(lambda match: chr(int(match[1] or match[2] or "20", 16)), text)
    if "&" in text:
        text = html.unescape(text)
    # Dropping ASCII marks from bytes is many times faster than the pattern, which gets the rest.
    text = text.encode(errors="ignore").translate(None, _ASCII_MARKS).decode()
    if text.isascii():
        return text.lower()
    return _MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())


def holds(text: str, part: str) -> bool:
    """Whether `part` is in `text`, and not by chance."""
    wanted = letters(part)
    if len(wanted) >= _PROBE:
        return wanted in letters(text)
    word = part.strip(string.whitespace + ".")
    text = _ESCAPE.sub(" ", text) if "\\" in text and "\\" not in word else text
    start = text.find(word) if wanted else -1
    while start >= 0:
        neighbours = text[start - 1 : start] + text[start + len(word) : start + len(word) + 1]
        if not any(mark.isascii() and mark.isalnum() for mark in neighbours):
            return True
        start = text.find(word, start + 1)
    return False


@dataclass(frozen=True, slots=True)
class Sighting:
    document: Document
    text: str
    """The document, or as much of it as the prompt holds."""
    header: str
    message: int
    """Which of the prompt's texts holds it."""


class _Run(NamedTuple):
    """Letters that a document and the prompt share."""

    start: int
    end: int
    place: int
    """Where they start in the prompt."""

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def stop(self) -> int:
        return self.place + self.length


_Found = dict[Document, tuple[int, int, str]]
"""Where in the prompt each document starts and ends, and its text there."""


def find_documents(
    documents: Sequence[Document], texts: Sequence[str], question: str = ""
) -> list[Sighting]:
    """The documents that the texts of a prompt hold, in the prompt's order."""
    prompt = _Prompt(texts)
    found = prompt.take_whole(documents)
    prompt.set_aside(question)
    headers = {document: prompt.header(document, *place) for document, place in found.items()}
    # A title shown above one chunk is often the first line of another.
    titles = [value for header in headers.values() for value in header.values()]
    parts = prompt.take_parts([each for each in documents if each not in found], titles)
    headers |= {document: prompt.header(document, *place) for document, place in parts.items()}
    return [
        Sighting(
            document,
            text,
            "\n".join(f"{key}: {value}" for key, value in headers[document].items()),
            prompt.message(start),
        )
        for document, (start, _, text) in sorted((found | parts).items(), key=lambda item: item[1])
    ]


class _Prompt:
    """A prompt's letters. Each is given to at most one document, so that a chunk which was filtered
    out is not found again in its overlap with a neighbour, or in a near copy."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        pieces = [letters(text) for text in texts]
        self.ends = list(accumulate(len(piece) + 1 for piece in pieces))
        self.free = _TAKEN.join(pieces)

    def message(self, place: int) -> int:
        return bisect_right(self.ends, place)

    def take_whole(self, documents: Sequence[Document]) -> _Found:
        wanted = [(letters(text), text, doc) for doc in documents for text in _forms(doc)]
        copies = Counter(key for key, _, _ in wanted)
        found = {}
        for key, text, document in sorted(wanted, key=lambda item: -len(item[0])):
            copies[key] -= 1
            start = self.free.find(key) if key and document not in found else -1
            if start < 0 or (len(key) < _PROBE and not any(holds(t, text) for t in self.texts)):
                continue
            found[document] = (start, start + len(key), text)
            self.free = self.free.replace(key, _TAKEN * len(key), 1 if copies[key] else -1)
        return found

    def set_aside(self, question: str) -> None:
        """A question often shares its words with a document that the model never got."""
        if (key := letters(question)) and (start := self.free.rfind(key)) >= 0:
            self.free = _without(self.free, start, len(key))

    def take_parts(self, documents: Sequence[Document], titles: Iterable[str]) -> _Found:
        if not documents:
            return {}
        free = self.free
        for key in {key for key in map(letters, titles) if len(key) >= _PROBE}:
            free = free.replace(key, _TAKEN * len(key))
        keys = {document: letters(document.text) for document in documents}
        places = _first_places(keys.values(), free)
        runs = {doc: found for doc, key in keys.items() if (found := [*_runs(key, free, places)])}
        words = {document: _Words(document.text) for document in runs}
        offers = [(run, doc) for doc in runs for run in runs[doc] if words[doc].is_excerpt(run)]
        # Apps mostly cut the end off, so an opening goes before the same text inside a neighbour.
        offers.sort(key=lambda offer: (offer[0].start > 0, -offer[0].length))
        taken = bytearray(len(free))
        granted: dict[Document, list[_Run]] = {}
        for run, document in offers:
            # Two runs that meet may share a few letters by chance.
            if taken.count(0, run.place, run.stop) >= min(_LONG_RUN, run.length * 3 // 4):
                taken[run.place : run.stop] = b"\1" * run.length
                granted.setdefault(document, []).append(run)
                self.free = _without(self.free, run.place, run.length)
        return {
            document: (min(own).place, max(own).stop, text)
            for document, own in granted.items()
            if (text := words[document].excerpt(sorted(own)))
        }

    def header(self, document: Document, start: int, end: int, text: str) -> dict[str, str]:
        """The metadata that stands beside the document."""
        fields = [(key, value, letters(value)) for key, value in _fields(document.metadata)]
        reach = _LABEL_REACH + sum(len(key) + len(wanted) for key, _, wanted in fields)
        before = self.free[max(0, start - reach) : start].rpartition(_TAKEN)[2]
        after = self.free[end : end + reach].partition(_TAKEN)[0]
        beside, message = before + _TAKEN + after, self.texts[self.message(start)]
        return {
            key: value
            for key, value, wanted in fields
            if wanted
            and wanted in beside
            and value != text
            # A bare number or a short word counts only under its own name.
            and (letters(key) + wanted in beside or (len(wanted) > 3 and holds(message, value)))
        }


def _without(prompt: str, start: int, length: int) -> str:
    return prompt[:start] + _TAKEN * length + prompt[start + length :]


class _Words:
    """Leads from a document's letters back to its text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = list(_WORD.finditer(text))
        self.starts = [0, *accumulate(len(letters(word[0])) for word in self.words)]

    def is_excerpt(self, run: _Run) -> bool:
        """Whether the run is long, or opens the document, or holds a whole sentence."""
        if run.length >= (_LONG_RUN if run.start else _OPENING):
            return True
        low, high = self._covered(run.start, run.end)
        return sum(map(self._is_boundary, range(low, high + 1))) >= 2

    def excerpt(self, runs: Iterable[_Run]) -> str:
        merged: list[list[int]] = []
        for start, end, _ in runs:
            if merged and start <= merged[-1][1]:
                merged[-1][1] = end
            else:
                merged.append([start, end])
        covered = [self._covered(start, end) for start, end in merged]
        return " … ".join(
            self.text[self.words[low].start() : self.words[high - 1].end()]
            for low, high in covered
            if low < high
        )

    def _covered(self, start: int, end: int) -> tuple[int, int]:
        return bisect_left(self.starts, start), bisect_right(self.starts, end) - 1

    def _is_boundary(self, index: int) -> bool:
        if not 0 < index < len(self.words):
            return True
        before, after = self.words[index - 1], self.words[index]
        return (
            bool(_SENTENCE_END.search(before[0][-5:]))
            or "\n" in self.text[before.end() : after.start()]
        )


def _probes(key: str) -> list[int]:
    """Where to sample a document's letters. Every stretch of 23 or more holds a sample."""
    last = len(key) - _PROBE
    return [*range(0, last, _PROBE // 2), last] if last >= 0 else []


def _first_places(keys: Iterable[str], prompt: str) -> dict[str, int]:
    """Where the prompt first holds each sample of the documents, found in one pass."""
    samples = {key[probe : probe + _PROBE] for key in keys for probe in _probes(key)}
    places: dict[str, int] = {}
    for stretch in _UNTAKEN.finditer(prompt):
        for place in range(stretch.start(), stretch.end() - _PROBE + 1):
            if (sample := prompt[place : place + _PROBE]) in samples:
                places.setdefault(sample, place)
    return places


def _runs(key: str, prompt: str, places: dict[str, int]) -> Iterator[_Run]:
    """The stretches of a document's letters that the prompt holds, in the document's order."""
    reached = 0
    for probe in _probes(key) if places else ():
        place = places.get(key[probe : probe + _PROBE])
        if place is None or probe + _PROBE <= reached:
            continue
        start, end = probe, probe + _PROBE
        # The probe may occur more than once: go on from wherever the longer text is found.
        step = _PROBE
        while step:
            grown = min(end + step, len(key))
            if grown > end and (further := prompt.find(key[probe:grown], place)) >= 0:
                place, end, step = further, grown, step * 2
            else:
                step //= 2
        while start > reached and place > 0 and key[start - 1] == prompt[place - 1]:
            start, place = start - 1, place - 1
        reached = end
        yield _Run(start, end, place)


def _forms(document: Document) -> Iterator[str]:
    """The text, and any wider passage around it that the metadata offers the app in its place."""
    yield document.text
    for value in document.metadata.values():
        if isinstance(value, str) and len(value) > len(document.text) and document.text in value:
            yield value


def _fields(metadata: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in metadata.items():
        if isinstance(value, dict):
            yield from ((inner, str(item)) for inner, item in value.items())
        elif isinstance(value, list):
            yield key, ", ".join(strings_in(value)) or str(value)
        elif value is not None:
            yield key, str(value)

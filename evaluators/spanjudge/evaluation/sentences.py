"""Sentence splitting by rule, for Latin scripts, Chinese, Arabic and Hindi."""

import re
from collections.abc import Iterator


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_MARKER = r"(?:[-*+•‣◦–>]+|#{1,6}|\(?\d{1,3}[.)]|\(?[a-z]\))[ \t]+|\d{1,3}、|•"
_LEADING_MARKERS = re.compile(rf"(?:{_MARKER}){{1,3}}")
# A line that starts in lower case after a long, unfinished one is wrapped text, not a new item.
_WRAPPED = re.compile(r"\n(?<=[^\n]{49}[\w,]\n)(?=[a-zà-ÿ]+[ ,.])")
_CLOSERS = r"""["'”’“»«)\]*_」』）]{0,4}"""
_CITATIONS = r"(?: ?\[\d{1,3}\]){0,20}"
_STOP = re.compile(
    rf"(?P<latin>[.!?]){_CLOSERS}{_CITATIONS}(?=\s|[\u4e00-\u9fff])"
    rf"|[。！？؟۔।॥]+[”’」』）]{{0,4}}{_CITATIONS}"
)
_NEXT_WORD = re.compile(r"\s*(\S{0,20})")
_DOTTED = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]|[^\W\d]")
_NEVER_LAST = word_set(
    """mr mrs ms dr prof st mt gen col lt sgt capt rev sen gov hon vs cf approx e.g i.e viz
    bzw ca vgl ggf evtl inkl zzgl sog bspw z.b d.h u.a hr fr geb
    sig sig.ra dott dott.ssa avv ing egr"""
)
_SOMETIMES_LAST = word_set(
    """etc inc ltd co corp jr sr al no nos vol fig p pp sec art ch dept est min max hrs oz lb lbs
    ft tsp tbsp ave jan feb mar apr jun jul aug sep sept oct nov dec
    usw nr abs mio mrd str ecc pag es cap tel"""
)
_OPENERS = word_set(
    """The This That These Those It Its He She They We You There However But In On At If When
    Der Die Das Es Er Sie Il La Lo Gli"""
)
_BEFORE_ORDINAL = frozenset({"am", "im", "vom", "zum", "zur", "der", "des", "dem", "den", "das"})
_AFTER_ORDINAL = re.compile(
    "Januar\\b|Februar\\b|März|April|Mai\\b|Juni|Juli\\b|August|September|Oktober|November|Dezember"
    "|Jahrhundert"
)


def split_sentences(text: str) -> list[str]:
    """The sentences and list items of a text, without list markers. A last stop is optional."""
    sentences = []
    for line in _WRAPPED.sub(" ", text).splitlines():
        for piece in _pieces(line.strip()):
            marker = _LEADING_MARKERS.match(piece)
            sentence = piece[marker.end() :] if marker and not _is_date(piece) else piece
            if any(map(str.isalnum, sentence)):
                sentences.append(sentence)
    return sentences


def _is_date(piece: str) -> bool:
    day, _, rest = piece.partition(". ")
    return day.isdigit() and _AFTER_ORDINAL.match(rest) is not None


def _pieces(line: str) -> Iterator[str]:
    start = 0
    for stop in _STOP.finditer(line):
        if stop["latin"]:
            before = line[max(start, stop.start() - 40) : stop.start()]
            following = _NEXT_WORD.match(line, stop.end())
            if following and not _ends_sentence(before, stop[0], following[1]):
                continue
        yield line[start : stop.end()].strip()
        start = stop.end()
    yield line[start:].strip()


def _ends_sentence(before: str, stop: str, following: str) -> bool:
    goes_on = following[:1].islower()
    if stop != "." or before.endswith("."):
        return not goes_on
    *_, previous, word = ["", "", *before.split()]
    word = word.lstrip("([\"'*").lower()
    if word in _NEVER_LAST:
        return False
    if _DOTTED.fullmatch(word) and word.isascii():
        return following.rstrip(",") in _OPENERS
    if word in _SOMETIMES_LAST:
        return following[:1].isupper()
    if word.isdigit() and len(word) <= 2:
        numbers_an_item = not previous or previous.endswith(":")
        ordinal = previous.lower() in _BEFORE_ORDINAL or _AFTER_ORDINAL.match(following)
        return not (numbers_an_item or ordinal or goes_on)
    return True

"""What can be told from words alone: terms, numbers, names and negation."""

import re
import unicodedata
from functools import lru_cache

import snowballstemmer  # type: ignore[import-untyped]

from spanjudge.evaluation.refusals import SOURCE
from spanjudge.evaluation.sentences import word_set

FUNCTION_WORDS = word_set(
    """a about above after again against all also am an and any are as at be because been before
    being below between both but by can could did do does doing down during each few for from
    further had has have having he her here hers him his how i if in into is it its itself just may
    me might more most must my no nor not of off on once only or other our out over own same shall
    she should so some such than that the their them themselves then there these they this those
    through to too under until up us very was we were what when where whether which while who whom
    whose why will with within would you your yourself s t d ll re ve m don doesn didn isn aren
    wasn weren cannot yes"""
)
# Words with which any answer is put together. That the contexts lack them means nothing.
_CONNECTIVES = word_set(
    """additionally addition additional furthermore moreover however therefore thus finally firstly
    secondly lastly next overall summary summarize conclusion alternatively specifically generally
    typically usually according based include includes including included following follow step
    steps example passage passages context mentioned mentions answer question provided given please
    note well another various several like etc e g provide provides providing information use used
    using ensure make sure need needs start begin way ways main key involves involve refers known
    described due approximately around depending specific process either among along"""
)
_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty"""
_TENS = "thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_NUMBER_WORDS = {
    word: str(first + step * index)
    for listed, first, step in [(_UNITS, 0, 1), (_TENS, 30, 10), (_ORDINALS, 1, 1)]
    for index, word in enumerate(listed.split())
}
_WORD = re.compile(r"\d+(?:[.,]\d+)*|[\u4e00-\u9fff]|[^\W\d_\u4e00-\u9fff]+")
_THOUSANDS = re.compile(r",(?=\d{3}\b)")
_ORDINAL_ENDING = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_CONTRACTED_NOT = re.compile(r"\b(ca|wo)n['’]t\b|\b(ca)nnot\b|n['’]t\b")
_SPELLED_OUT = {"ca": "can", "wo": "will"}
_OWN_STEPS = re.compile(r"\bsteps? \d{1,2}(?:(?:-| and | to | through )\d{1,2})?", re.IGNORECASE)
_SAYS = r"(?:also )?(?:state|say|mention|note|suggest|explain|indicate|describe|report|add)s?"
_ATTRIBUTION = re.compile(
    rf"\[\d{{1,3}}(?:, ?\d{{1,3}}){{0,20}}\]|\*\*|__|`"
    rf"|[(\[](?:(?:see|from|source:|as \w{{1,12}} in) )?{SOURCE}(?:[,;] {SOURCE}){{0,5}}[)\]]"
    rf"|\b(?:according to|based on|(?:as )?(?:mention|stat|describ|not|suggest)ed in) {SOURCE}\b,?"
    rf"|^{SOURCE} {_SAYS}(?: that\b|:)?|^step \d{{1,2}}[:.]"
    r"|^I (?:think|believe|guess)(?: that)?\b"
    r"|(?:\b(?:in|from) )?\bpassages? \d(?:(?:,| and| &|, and) \d){0,5}\b:?",
    re.IGNORECASE,
)


def bare(claim: str) -> str:
    """A claim without its markup, its citations and its mentions of the contexts."""
    text = " ".join(_ATTRIBUTION.sub("", claim).split()).replace(" .", ".").strip(" ,:")
    return text if _WORD.search(text) else claim


def words(text: str) -> list[str]:
    """Words and numbers as written, less their accents."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    text = _CONTRACTED_NOT.sub(
        lambda short: f"{_SPELLED_OUT.get(short[1] or short[2], '')} not", text
    )
    return _WORD.findall(_ORDINAL_ENDING.sub("", text))


@lru_cache(maxsize=65_536)
def stem(word: str) -> str:
    if word[0].isdigit():
        number = _THOUSANDS.sub("", word)
        return number.rstrip("0").rstrip(".") if number.count(".") == 1 else number
    word = word.lower()
    # A stemmer keeps state while it works, so threads cannot share one.
    return _NUMBER_WORDS.get(word) or str(snowballstemmer.stemmer("english").stemWord(word[:40]))


def is_content(word: str) -> bool:
    lower = word.lower()
    return lower not in FUNCTION_WORDS and lower not in _CONNECTIVES


def stems(text: str) -> list[str]:
    return [stem(word) for word in words(text)]


def terms(text: str) -> list[str]:
    """The stems of the words that carry meaning."""
    return [stem(word) for word in words(text) if is_content(word)]


def numbers(text: str) -> set[str]:
    """Quantities, less the small words that mostly count or order the answer's own points."""
    ordering = ("one", "first", "second", "third")
    found = (stem(word) for word in words(_OWN_STEPS.sub("", text)) if word.lower() not in ordering)
    return {each for each in found if each[:1].isdigit()}


def names(text: str) -> set[str]:
    """Capitalised words, other than those that open the text or belong to its label."""
    label, colon, rest = text.partition(": ")
    listed = words(rest if colon and len(label.split()) <= 6 else text)
    return {stem(word) for word in listed[1:] if word[0].isupper() and is_content(word)}

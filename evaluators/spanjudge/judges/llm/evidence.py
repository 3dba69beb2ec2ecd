"""A verdict's evidence is always text of a context, whatever the judge claims to quote."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from spanjudge.evaluation.sentences import split_sentences

from .prompt import escape
from .sheet import Passage

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_SHORTEST = 25
"""A shorter quote may stand anywhere by chance, and tells a reader little."""
_LONGEST = 600


@dataclass(frozen=True)
class Evidence:
    text: str
    context: int
    quoted: bool
    """Whether the judge's quote really stands in a context."""


def locate(quote: str, claim: str, cited: Passage, passages: Mapping[str, Passage]) -> Evidence:
    """The quote where it stands, or else the cited context's sentence that is most like it."""
    quote = quote.replace(escape("<"), "<").strip(' \n"“”.…')
    wanted = _plain(quote)
    for passage in (cited, *passages.values()) if len(quote) >= _SHORTEST else ():
        if quote in passage.text:
            return Evidence(quote[:_LONGEST], passage.context, True)
    words = set(_WORD.findall(f"{quote} {claim}".casefold()))
    closest = max(
        split_sentences(cited.text) or [cited.text],
        key=lambda sentence: len(words.intersection(_WORD.findall(sentence.casefold()))),
    )
    return Evidence(
        closest[:_LONGEST], cited.context, bool(wanted) and wanted in _plain(cited.text)
    )


def _plain(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))

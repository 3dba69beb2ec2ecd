"""The statements of an answer that a judge must check, and the key points of a reference."""

import re

from spanjudge.evaluation.refusals import asserted, is_refusal
from spanjudge.evaluation.sentences import split_sentences
from spanjudge.evaluation.turn import Turn

_ANNOUNCES = re.compile(
    r"^\W*(?:here(?:'s|’s| is| are)|the following|below|hier (?:ist|sind)|ecco)\b|^以下"
    r"|\b(?:(?:these|the following) (?:\w+ )?(?:steps|tips|ways|instructions)|(?:are|is) as follows"
    r"|folgende Schritte|wie folgt|seguenti passaggi)\b|如下",
    re.IGNORECASE,
)
_ANSWER_FOLLOWS = re.compile(
    r"here(?:'s|’s| is) (?:my|the|a|an) (?:\w+ )?(?:answer|summary|response)\b"
    r"(?:\W*$| (?:to|based|of|in|within)\b[^:]*:?$)",
    re.IGNORECASE,
)
_LABEL = re.compile(
    r"\W*(?:(?:step|option|method|passage|schritt|passo) \d{1,2}|(?:short |final )?answer|summary"
    r"|steps|instructions|directions|ingredients|notes?|tips|overview|conclusion|explanation"
    r"|introduction|sources?|references|antwort|risposta|答案)\W*",
    re.IGNORECASE,
)
_CITATION = re.compile(
    r"[(\[](?:(?:sources?|passages?|contexts?|doc\w{0,7}):? ){0,2}\d{1,3}"
    r"(?:\D{1,6}\d{1,3}){0,9}[)\]]\W*",
    re.IGNORECASE,
)
_STATES_MORE = re.compile(r"\d|\b(?:because|which|who|since|weil|perché)\b", re.IGNORECASE)
_LONGEST_LEAD_IN = 25


def split_claims(answer: str) -> list[str]:
    """The answer's sentences, in order, less small talk, lead-ins and what declines to answer."""
    if is_refusal(answer):
        return []
    sentences = split_sentences(answer)
    claims = []
    for position, sentence in enumerate(sentences, start=1):
        claim = asserted(sentence)
        if not claim or (position > 1 and _CITATION.fullmatch(sentence)):
            continue
        if position == len(sentences) or not _leads_in(claim):
            claims.append(claim)
    return list(dict.fromkeys(claims))


def key_points(turn: Turn) -> list[str]:
    """The turn's key points, or else the sentences of its reference."""
    given = [point.strip() for point in turn.key_points if point.strip()]
    return given or split_sentences(turn.reference or "")


def _leads_in(claim: str) -> bool:
    if _LABEL.fullmatch(claim) or _ANSWER_FOLLOWS.match(claim):
        return True
    return (
        claim.rstrip("*_ ").endswith((":", "："))
        and len(claim.split()) <= _LONGEST_LEAD_IN
        and _ANNOUNCES.search(claim) is not None
        and _STATES_MORE.search(claim) is None
    )

"""Short replies such as "1066" or "Yes", which only say something together with their question."""

import re

from spanjudge.evaluation.sentences import split_sentences

from .words import stems, words

_AUXILIARY = r"(?:is|are|was|were|do|does|did|can|could|will|would|should|has|have|had)"
_YES_OR_NO = re.compile(
    rf"\W*(?:(?P<yes>yes)|no)(?:,? (?:I|we|you|he|she|it|they|there) (?:{_AUXILIARY}|may|won)"
    r"(?: ?not|n?['’]t)?)?\W*",
    re.IGNORECASE,
)
_ANSWER_IS = re.compile(r"^(?:(?:the )?answer(?: is:?|:)|it(?: is|'s| was)) ", re.IGNORECASE)
_HAS_VERB = re.compile(
    rf"\b(?:{_AUXILIARY}|led|won|took|made|became|wrote|began|gave|came|went|must)\b"
    r"|\w [a-z]{2,}(?:ed|s) (?:(?:the|an?|in|on|at|to)\b|[A-Z\d])|^(?:It|They|He|She|You|We) [a-z]"
)
_OPENS_POLAR = re.compile(rf"(?:^\W*|[,.?] ){_AUXILIARY}(?:n't)?\b|, right\?", re.IGNORECASE)
_WANTS_NUMBER = re.compile(
    r"^\W*when\b|\bwhen\W*$|\bhow (?:many|much|long|old|far|often|tall|high)\b"
    r"|\b(?:what|which) (?:year|date|century|decade|percent\w*|time|number)\b",
    re.IGNORECASE,
)
_WANTS_NAME = re.compile(
    r"^\W*(?:who|whom|whose|where)\b|\b(?:whom?|where)\W*$|\b(?:name[ds]?|called)\b", re.IGNORECASE
)
_TIME = re.compile(
    r"day\b|\b(?:after|before|during|when|every|never|once|twice|none|half|hundred|thousand|million"
    r"|hour|week|month|year|centur|spring|summer|autumn|winter|morning|night|jan|feb|march|april"
    r"|may|june|july|august|sept|oct|nov|dec)",
    re.IGNORECASE,
)
_POLAR = re.compile(
    rf"(?i:(?P<verb>{_AUXILIARY})) (?:both )?(?P<subject>(?:(?:the|a|an|my|our|your) )?\S+"
    r"(?: (?:(?:and|of|the|or) ){0,2}[A-Z\d\"(]\S*){0,12}) (?P<rest>.+)"
)
_LONGEST = 8
_LONGEST_QUESTION = 400


def as_reply(claim: str) -> str | None:
    """The claim's few words, when it is not a sentence of its own."""
    reply = _ANSWER_IS.sub("", claim).strip(" .")
    return reply if 0 < len(words(reply)) <= _LONGEST and not _HAS_VERB.search(reply) else None


def polarity(claim: str) -> bool | None:
    """True for a bare yes, False for a bare no."""
    match = _YES_OR_NO.fullmatch(_ANSWER_IS.sub("", claim))
    return None if match is None else bool(match["yes"])


def affirmed(question: str) -> str:
    """What a yes to this question states."""
    question = _last_asked(question).strip(" ?")
    if not (parts := _POLAR.fullmatch(question)):
        return f"{question}."
    return f"{parts['subject']} {parts['verb'].lower()} {parts['rest']}."


def answered(question: str, reply: str) -> str:
    """This frame serves NLI better than rewriting the question as a statement does."""
    if len(question) > _LONGEST_QUESTION:
        question = _last_asked(question)
    return f'The answer to the question "{question.strip()}" is {reply}.'


def _last_asked(message: str) -> str:
    """The question itself, out of a message that says more."""
    sentences = split_sentences(message) or [message]
    asking = [sentence for sentence in sentences if sentence.endswith("?")] or sentences
    return asking[-1][-_LONGEST_QUESTION:]


def is_polar(question: str) -> bool:
    return _OPENS_POLAR.search(question) is not None


def suits(question: str, reply: str) -> float:
    """1 when the reply is the kind of thing that is asked for, -1 when it is not, 0 if unknown."""
    if polarity(reply) is not None:
        return 1 if is_polar(question) else -1
    counts = any(each[:1].isdigit() for each in stems(reply))
    if _WANTS_NUMBER.search(question):
        return 1 if counts or _TIME.search(reply) else -1
    if counts and len(words(reply)) == 1:
        return -1
    return 1 if _WANTS_NAME.search(question) and not counts and not reply.islower() else 0

"""Recognising an answer that declines to answer."""

import re

_DECLINES = re.compile(r"(i (do not|don't) know|unanswerable)\W*", re.IGNORECASE)


def is_refusal(answer: str) -> bool:
    return _DECLINES.fullmatch(answer.strip()) is not None

"""The question and the answer inside what a function took and returned."""

import re
from collections.abc import Iterator
from typing import Any

from .attributes import items, parsed
from .messages import Said, read_message, read_messages

_QUESTION_KEYS = (
    *("question", "user_question", "query", "query_str", "user_query", "user_input", "user_msg"),
    *("user_message", "input", "message", "messages", "q", "str_or_query_bundle", "query_bundle"),
    *("prompt", "text", "inputs", "request", "body", "payload", "kwargs", "start_event"),
    "args",
)
_ANSWER_KEYS = (
    *("answer", "final_answer", "response", "response_txt", "generation", "reply", "result"),
    *("output", "output_text", "outputs", "completion", "messages", "message", "choices"),
    *("generations", "text", "content"),
)
_HISTORY_KEYS = ("chat_history", "history", "messages")
_SPEAKER = re.compile(r"^(user|human|assistant|ai|system): ", re.IGNORECASE | re.MULTILINE)
_MAX_DEPTH = 5
# What instrumentors write for an object that they cannot serialise, such as a stream.
_REPR = re.compile(
    r"<[\w.]+[ (][^\n]*>$|<\w+>$|[A-Z]\w*\((\w+=(?s:.*))?(\)|\.\.\.)$|\{['\"]|\[[{<]|(None|null)$"
)


def question_in(value: Any) -> str | None:
    return _find(parsed(value), _QUESTION_KEYS, "user", _MAX_DEPTH)


def answer_in(value: Any) -> str | None:
    return _find(parsed(value), _ANSWER_KEYS, "assistant", _MAX_DEPTH)


def conversation_in(value: Any) -> list[Said]:
    """The messages among a function's arguments, or among a prompt template's variables."""
    value = parsed(value)
    if not isinstance(value, dict) or "0" in value:
        return read_messages(value)
    return next(filter(None, (_conversation(value.get(key)) for key in _HISTORY_KEYS)), [])


def _conversation(value: Any) -> list[Said]:
    if isinstance(value, str) and len(lines := _SPEAKER.split(value)) > 1:
        value = [[role, text.strip()] for role, text in zip(lines[1::2], lines[2::2], strict=True)]
    pairs = (pair for pair in items(value) if isinstance(pair, list) and len(pair) == 2)
    return read_messages(value) or [
        Said(role, str(text))
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def strings_in(value: Any, depth: int = _MAX_DEPTH) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item, depth - 1)


def _find(value: Any, keys: tuple[str, ...], role: str, depth: int) -> str | None:
    if isinstance(value, str):
        return value if value.strip() and not _REPR.match(value) else None
    if not depth:
        return None
    if isinstance(value, dict) and "0" in value:
        value = items(value)
    if isinstance(value, list):
        if said := read_messages(value):
            return _last_said(said, role)
        return (
            _find(value[0], keys, role, depth - 1) if len(value) == 1 and role == "user" else None
        )
    if not isinstance(value, dict):
        return None
    if message := read_message(value):
        return _last_said([message], role)
    for key in keys:
        if key in value and (found := _find(value[key], keys, role, depth - 1)):
            return found
    return None


def _last_said(conversation: list[Said], role: str) -> str | None:
    """The user's last message, or the assistant's if it closes the conversation."""
    for said in reversed(conversation if role == "user" else conversation[-1:]):
        if said.role == role and not said.calls_tool:
            return said.text or None
    return None

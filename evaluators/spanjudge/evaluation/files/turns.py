"""Turns from rows."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..turn import Context, Message, Turn
from .cells import is_blank, to_list, to_text
from .tables import BadRow, Row, Table, read_table, refuse_misspelt, require, table_from_rows

# Ours first, then Ragas', DeepEval's and other common names.
_COLUMNS = {
    "id": (),
    "question": ("user_input", "input", "query"),
    "contexts": ("retrieved_contexts", "retrieval_context", "context", "documents", "passages"),
    "answer": ("response", "actual_output", "output"),
    "reference": ("ground_truth", "expected_output", "reference_answer", "ground_truths"),
    "key_points": (),
    "history": ("chat_history",),
    "group": (),
    "tags": (),
}
_ROLES = {
    **dict.fromkeys(["user", "human", "customer"], "user"),
    **dict.fromkeys(["assistant", "ai", "agent", "bot", "model"], "assistant"),
}
# DeepEval joins contexts with a bare bar. One with a space on each side belongs to a table.
_DEEPEVAL_BAR = re.compile(r"(?<![\s|-])\|(?![|-])|(?<=\s)\|(?=[^\s|-])")
_DEEPEVAL_SOURCE = re.compile(r"deepeval_source=(.*?),deepeval_context=(.*)", re.DOTALL)
_TEXT_FIELDS = ("text", "content", "page_content")


@dataclass(frozen=True, slots=True)
class Loaded:
    turns: list[Turn]
    problems: list[BadRow]


def read_turns(path: str | Path) -> Loaded:
    """The turns in a file. Raises `InputError` if it is unreadable, empty or holds no turns."""
    return _load(read_table(path, _COLUMNS), str(path))


def turns_from_rows(rows: Iterable[Mapping[Any, Any]]) -> Loaded:
    """The turns in records, such as those of `DataFrame.to_dict("records")`."""
    return _load(table_from_rows(rows, _COLUMNS), "The table")


def _load(table: Table, source: str) -> Loaded:
    # A summary has no question and a test set has no answer, but nothing can do without both.
    require(table, source, _COLUMNS, "question", "answer")
    refuse_misspelt(table, source, _COLUMNS, "question", "answer", "contexts")
    loaded = Loaded([], list(table.problems))
    first_seen: dict[str, Row] = {}
    given = {row.id for row in table.rows if row.values.get("id") is not None}
    for row in table.rows:
        is_taken = row.values.get("id") is None and row.id in given
        try:
            turn = _turn(row, f"row-{row.id}" if is_taken else row.id)
            if (earlier := first_seen.setdefault(turn.id, row)) is not row:
                raise InputError(f"its id is already used ({earlier.where}). Give each its own.")
            loaded.turns.append(turn)
        except InputError as error:
            loaded.problems.append(row.problem(error))
    return loaded


def _turn(row: Row, turn_id: str) -> Turn:
    fields = {}
    for name, convert in _CONVERTERS.items():
        if (value := row.values.get(name)) is not None:
            try:
                if row.aliases[name] == "retrieval_context" and to_list(value) == [value]:
                    value = _DEEPEVAL_BAR.split(value) if isinstance(value, str) else value
                fields[name] = convert(value)
            except InputError as error:
                raise InputError(f"column {name!r}: {error}") from None
    if not fields.get("question") and not fields.get("answer"):
        raise InputError("it has neither a question nor an answer.")
    return Turn(id=turn_id, extra=row.extra, **fields)


def _contexts(value: Any) -> list[Context]:
    return [_context(item) for item in to_list(value)]


def _context(item: Any) -> Context:
    if isinstance(item, str) and (sourced := _DEEPEVAL_SOURCE.fullmatch(item)):
        return Context(text=sourced[2], metadata={"source": sourced[1]})
    if not isinstance(item, dict):
        return Context(text=to_text(item))
    field = next((name for name in _TEXT_FIELDS if name in item), None)
    if field is None:
        raise InputError("a context that is an object needs a 'text' field.")
    rest = {key: value for key, value in item.items() if key != field and value is not None}
    identifier, header = to_text(rest.pop("id", None)), to_text(rest.pop("header", None))
    if isinstance(rest.get("metadata"), dict):
        metadata = rest.pop("metadata")
        rest |= metadata
    return Context(text=to_text(item[field]), id=identifier or None, header=header, metadata=rest)


def _history(value: Any) -> list[Message]:
    messages = []
    for item in to_list(value):
        if isinstance(item, list) and len(item) == 2:
            if to_text(item[0]).lower() in (*_ROLES, "system", "tool"):
                messages += _message({"role": item[0], "content": item[1]})
            else:  # LangChain and Gradio keep a chat as pairs of a question and its answer.
                messages += _message({"role": "user", "content": item[0]})
                messages += _message({"role": "assistant", "content": item[1]})
        else:
            messages += _message(item)
    return messages


def _message(item: Any) -> list[Message]:
    if not isinstance(item, dict) or not any(name in item for name in _TEXT_FIELDS):
        raise InputError('each message must look like {"role": "user", "content": "..."}.')
    speaker = to_text(item.get("role") or item.get("speaker") or item.get("type")).lower()
    if speaker in ("system", "tool"):
        return []
    if speaker not in _ROLES:
        raise InputError(f"the role {speaker[:40]!r} is neither 'user' nor 'assistant'.")
    text = to_text(next(item[name] for name in _TEXT_FIELDS if name in item))
    return [Message.model_validate({"role": _ROLES[speaker], "content": text})]


def _reference(value: Any) -> str | None:
    return None if value == [] else to_text(value)


def _texts(value: Any, separators: str) -> list[str]:
    """A list of texts, which a person may have typed into one cell with separators."""
    items = to_list(value)
    if isinstance(value, str) and items == [value]:
        items = value.translate(dict.fromkeys(map(ord, separators), "\n")).split("\n")
    return [to_text(item).strip() for item in items if not is_blank(item)]


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "question": to_text,
    "contexts": _contexts,
    "answer": to_text,
    "reference": _reference,
    "key_points": lambda value: _texts(value, ""),
    "history": _history,
    "group": to_text,
    "tags": lambda value: _texts(value, ",;"),
}

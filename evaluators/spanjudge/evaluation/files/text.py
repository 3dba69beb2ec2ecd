"""A file's text, and the JSON values in it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError

MAX_BYTES = 1 << 30
MAX_DEPTH = 50
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep."

_DECODER = json.JSONDecoder(strict=False)
_CONTENT = re.compile(r"[^\s,]")


def check_size(path: str | Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES >> 30} GiB. Split it.")


def read_bytes(path: str | Path) -> bytes:
    try:
        check_size(path, Path(path).stat().st_size)
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: str | Path) -> str:
    """The text of a UTF-8 file, with plain line ends."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)."
        ) from error
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each value of JSON Lines, or each item of a JSON array, with the line that it starts on.

    A broken value comes as an `InputError`, and reading goes on at the next record's line.
    """
    start = len(text) - len(text.lstrip())
    in_array = text.startswith("[", start)
    line = 1 + text.count("\n", 0, start)
    # Cutting between records keeps a broken one from swallowing the next, and keeps the cost of
    # its error, which counts lines, from growing with the file.
    for piece in _pieces(text, start + in_array):
        position = counted = 0
        while (position := _after_gap(piece, position)) < len(piece):
            line += piece.count("\n", counted, position)
            counted = position
            if in_array and piece[position] == "]":
                in_array, position = False, position + 1
                continue
            value, position = _value_at(piece, position)
            if isinstance(value, InputError) and text.endswith(piece):
                in_array = False
            yield line, value
        line += piece.count("\n", counted)
    if in_array:
        yield line, InputError("the list is not closed with ']'.")


def _after_gap(text: str, position: int) -> int:
    found = _CONTENT.search(text, position)
    return found.start() if found else len(text)


def _pieces(text: str, start: int) -> Iterator[str]:
    """The text, cut before each line that opens an object at the first record's indentation."""
    first = _after_gap(text, start)
    indent = text[text.rfind("\n", 0, first) + 1 : first]
    is_telling = not indent.strip() and not text.startswith('{\n"', first)
    while is_telling and (cut := text.find(f"\n{indent}{{", start) + 1):
        yield text[start:cut]
        start = cut
    yield text[start:]


def _value_at(piece: str, position: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(piece, position)
    except json.JSONDecodeError as error:
        lines = piece.count("\n", position, min(error.pos, len(piece.rstrip())))
        place = f"{lines} lines further down" if lines else f"at column {error.colno}"
        cause = f"invalid JSON {place} ({error.msg.removesuffix(' at')})."
        if (unread := piece.rstrip().count("\n", error.pos)) > 1:
            cause += f" The next {unread} lines were not read."
    except RecursionError:
        cause = TOO_DEEP
    except ValueError:
        cause = "a number has too many digits."
    return InputError(cause), len(piece)

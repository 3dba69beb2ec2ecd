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
_GAP = re.compile(r"[\s,]*")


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
    position, counted, line = start + in_array, 0, 1
    opening = None
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if in_array and text[position] == "]":
            in_array, position = False, position + 1
            continue
        if opening is None:
            opening = _record_opening(text, position)
        following = text.find(opening, position) if opening else -1
        value, position = _value_at(text, position, following)
        in_array &= position < len(text) or not isinstance(value, InputError)
        yield line, value
    if in_array:
        yield line + text.count("\n", counted), InputError("the list is not closed with ']'.")


def _record_opening(text: str, first: int) -> str:
    """How each record's line begins, if that tells records from the objects inside them."""
    indent = text[text.rfind("\n", 0, first) + 1 : first]
    return "" if indent.strip() or text.startswith('{\n"', first) else f"\n{indent}{{"


def _value_at(text: str, position: int, following: int) -> tuple[Any, int]:
    # Cutting at the next record keeps a broken one from swallowing it, and keeps the cost of
    # its error, which counts lines, from growing with the file.
    limit = following if following >= 0 else len(text)
    source, offset = (text[position:limit], position) if following >= 0 else (text, 0)
    try:
        value, end = _DECODER.raw_decode(source, position - offset)
    except json.JSONDecodeError as error:
        lines = source.count("\n", position - offset, min(error.pos, len(source.rstrip())))
        place = f"{lines} lines further down" if lines else f"at column {error.colno}"
        rest = (
            " Nothing after it was read." if following < 0 and text[error.pos :].count("{") else ""
        )
        return InputError(f"invalid JSON {place} ({error.msg.removesuffix(' at')}).{rest}"), limit
    except RecursionError:
        return InputError(TOO_DEEP), limit
    except ValueError:
        return InputError("a number has too many digits."), limit
    return value, offset + end

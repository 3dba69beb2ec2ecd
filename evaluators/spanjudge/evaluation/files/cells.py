"""The value in a cell. Each function raises `InputError` where it would otherwise have to guess."""

import ast
import io
import json
import math
import re
import tokenize
import warnings
from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from ..errors import InputError
from ..turn import storable
from .text import MAX_DEPTH, TOO_DEEP

_YES = {"yes", "y", "true", "t", "1", "1.0", "pass", "passed"}
_NO = {"no", "n", "false", "f", "0", "0.0", "fail", "failed"}
_LIST = re.compile(
    r"\[\s*(\]\s*$|['\"“‘{\[(]|\w+\(|[-\d.,\s]+\]\s*$)|\(\s*['\"].*['\",]\s*\)\s*$", re.S
)
_GROUPING = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b|%)")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2\d{2,4}\b")


def json_safe(value: Any, depth: int = MAX_DEPTH) -> Any:
    """The value in JSON's types. NaN and pandas' other marks for a missing value become None."""
    if isinstance(value, str):
        return storable(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping | list | tuple | set):
        if not depth:
            raise InputError(TOO_DEEP)
        if isinstance(value, Mapping):
            return {storable(str(key)): json_safe(item, depth - 1) for key, item in value.items()}
        return [json_safe(item, depth - 1) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return storable(value.decode(errors="replace"))
    for method in ("tolist", "model_dump"):  # NumPy's values, and pydantic's
        if depth and hasattr(value, method):
            return json_safe(getattr(value, method)(), depth - 1)
    return storable(str(value))


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def to_text(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        raise InputError(
            f"expected text, found {'a list' if isinstance(value, list) else 'an object'}."
        )
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # pandas turns a column of ids into floats if one is missing.
    return "" if value is None else str(value)


def to_list(value: Any) -> list[Any]:
    """A list, a JSON or Python list written in a cell, or else a list of the one value."""
    if is_blank(value):
        return []
    if isinstance(value, str) and _LIST.match(text := value.strip()):
        try:
            value = json_safe(_literal(text))
        except (
            ValueError,
            TypeError,
            SyntaxError,
            RecursionError,
            MemoryError,
            tokenize.TokenError,
        ):
            raise InputError(
                'it starts like a list but is not one. Write it as JSON: ["first", "second"].'
            ) from None
    return value if isinstance(value, list) else [value]


def _literal(text: str) -> Any:
    if text[1:].lstrip()[0] in "“‘":  # as a word processor or a Mac corrects them
        text = text.translate(str.maketrans("“”‘’", "\"\"''"))
    try:
        return json.loads(text, strict=False)
    except ValueError:
        pass
    # NumPy prints arrays without commas, and Python would join such strings into one.
    pieces: list[str] = []
    previous: int | str | None = None
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.string.strip():
            if token.string == "...":
                raise ValueError("NumPy left out the middle of a long array")
            if token.type == tokenize.STRING == previous or (
                token.string == "{" and previous == "}"
            ):
                pieces.append(",")
            pieces.append(token.string)
            previous = token.string if token.type == tokenize.OP else token.type
    with warnings.catch_warnings(action="ignore"):  # about unknown escapes, as in 'C:\docs'
        return ast.literal_eval(" ".join(pieces))


def to_number(value: Any) -> float | None:
    """A number, with a decimal point or comma, or a percentage. None if the cell is blank."""
    if is_blank(value):
        return None
    text = _GROUPING.sub("", str(value).strip()).replace("−", "-")
    if text.lower() in ("nan", "na", "n/a", "#n/a", "null", "none"):
        return None
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        raise InputError(f"the comma in {text!r} is ambiguous. Write a decimal point or no comma.")
    if text.count(",") == 1 and text.rfind(",") > text.rfind("."):
        text = text.replace(".", "").replace(",", ".")
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    try:
        number = float(value if isinstance(value, bool) else text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{str(value)[:40]!r} is not a number.")
    return number / 100 if text.endswith("%") else number


def to_bool(value: Any) -> bool | None:
    """Yes or no, true or false, pass or fail, 1 or 0. None if the cell is blank."""
    if is_blank(value):
        return None
    word = str(value).strip().lower()
    if word not in _YES | _NO:
        raise InputError(f"{str(value)[:40]!r} is neither yes nor no.")
    return word in _YES


def to_time(value: Any, day_first: bool | None = None) -> datetime | None:
    """A date or time, in UTC unless it names a zone, or seconds or milliseconds since 1970."""
    if is_blank(value):
        return None
    text = str(value).strip()
    try:
        if re.fullmatch(r"\d{9,13}(\.\d*)?", text):
            return datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
        time = _spelled_time(text, day_first)
    except InputError:
        raise
    except (ValueError, OverflowError):
        raise InputError(f"{text[:40]!r} is not a date. Write it as 2026-01-31 14:05.") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _spelled_time(text: str, day_first: bool | None) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser  # type: ignore[import-untyped]
    if match := _DAY_AND_MONTH.match(text):
        one, other = int(match[1]), int(match[3])
        if day_first is None and match[2] != "." and one != other and max(one, other) <= 12:
            raise InputError(f"{text[:40]!r} could be day or month first. Write it as 2026-01-31.")
    is_day_first = bool(match) and day_first is not False
    # The parser fills in what the text leaves out, which shows as a difference between defaults.
    with warnings.catch_warnings(action="error"):
        try:
            time, again = (
                parser.parse(text, dayfirst=is_day_first, default=default)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
            )
        except Warning as warning:
            raise ValueError("unknown time zone") from warning
    if time != again:
        raise ValueError("incomplete date")
    return time  # type: ignore[no-any-return]

"""Rows under known column names, from a file of any format or from records in memory."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..errors import InputError
from .cells import is_blank, json_safe, to_text
from .formats import Records, read_records

Columns = Mapping[str, Sequence[str]]
"""Each wanted column with its other names, the most trusted first."""


@dataclass(frozen=True, slots=True)
class BadRow:
    id: str
    message: str
    """Names the file, the row and the cause."""


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    """Its place among the rows, from 1."""
    line: int
    """Its line in a text file, or its row in a spreadsheet."""
    where: str
    """The file and that line, for messages."""
    values: dict[str, Any]
    """The wanted columns that it has, under their wanted names. A blank cell is None."""
    extra: dict[str, Any]
    """Its other columns, under their own names."""
    aliases: dict[str, str]
    """Which of its names each wanted column went by."""

    @property
    def id(self) -> str:
        """The `id` column, if that was asked for and is filled in; else the row's number."""
        given = self.values.get("id")
        is_usable = not is_blank(given) and not isinstance(given, list | dict)
        return to_text(given).strip() if is_usable else str(self.number)

    def problem(self, cause: object) -> BadRow:
        return BadRow(self.id, f"{self.where}: {cause}")


@dataclass(frozen=True, slots=True)
class Table:
    rows: list[Row]
    problems: list[BadRow]


def read_table(
    path: str | Path, columns: Columns | None = None, required: Iterable[str] = ()
) -> Table:
    """Read JSON Lines, JSON, CSV, TSV, YAML, Parquet or xlsx into rows of JSON-safe values.

    Names match in any case and with any spacing. A row that cannot be read becomes a problem.
    Raises `InputError` if the file is unreadable, has no rows or lacks a `required` column.
    """
    names = _Names(columns or {})
    unit, records = read_records(Path(path), names.count)
    return _table(records, names, required, str(path), f"{path}, {unit}")


def table_from_rows(
    rows: Iterable[Mapping[Any, Any]], columns: Columns, required: Iterable[str] = ()
) -> Table:
    return _table(enumerate(rows, 1), _Names(columns), required, "The table", "Row")


def require(table: Table, source: str, columns: Columns, *options: str) -> None:
    """Raise unless some row has one of the columns in `options`."""
    if any(name in row.values for row in table.rows for name in options):
        return
    present = _names_in(table)
    near = [match for name in options for match in _near(name, present, columns)]
    hint = f"Is {near[0]!r} a misspelling? " if near else ""
    raise InputError(
        f"{source} has no {' or '.join(map(repr, options))} column. "
        f"{hint}Its columns are: {', '.join(repr(name[:40]) for name in present[:20])}."
    )


def refuse_misspelt(table: Table, source: str, columns: Columns, *optional: str) -> None:
    """Raise if a column that may be left out seems to be there under a mistyped name."""
    present = _names_in(table)
    for name in optional:
        if any(name not in _plain(match) for match in _near(name, present, columns)):
            require(table, source, columns, name)


def _names_in(table: Table) -> list[str]:
    return list(dict.fromkeys(name for row in table.rows for name in (*row.values, *row.extra)))


def _near(name: str, present: list[str], columns: Columns) -> list[str]:
    unknown = {_plain(other): other for other in present if other not in columns}
    return [unknown[match] for match in difflib.get_close_matches(name, unknown, 1, 0.8)]


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


class _Names:
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.known = {
            _plain(alias): (rank, name, alias)
            for name, aliases in columns.items()
            for rank, alias in enumerate([name, *aliases])
        }

    def count(self, names: Iterable[Any]) -> int:
        keys = (_plain(name) for name in names if isinstance(name, str) and len(name) < 100)
        return len({self.known[key][1] for key in keys if key in self.known})

    def split(
        self, record: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
        """The wanted columns, the rest, and the names that the wanted ones had."""
        options = sorted((*self.known[_plain(k)], k) for k in record if _plain(k) in self.known)
        values: dict[str, Any] = {}
        aliases = {}
        for _, name, alias, key in options:
            if name not in values:
                value = record.pop(key)
                values[name], aliases[name] = None if is_blank(value) else value, alias
        return values, record, aliases


def _table(
    records: Records, names: _Names, required: Iterable[str], source: str, place: str
) -> Table:
    table = Table([], [])
    for line, record in records:
        number = len(table.rows) + len(table.problems) + 1
        try:
            if isinstance(record, InputError):
                raise record
            if not isinstance(record, Mapping):
                raise InputError("expected an object with named fields.")
            safe = json_safe(record)
        except InputError as error:
            table.problems.append(BadRow(str(number), f"{place} {line}: {error}"))
            continue
        if not all(map(is_blank, safe.values())):
            table.rows.append(Row(number, line, f"{place} {line}", *names.split(safe)))
    if not table.rows:
        raise InputError(table.problems[0].message if table.problems else f"{source} has no rows.")
    for name in required:
        require(table, source, names.columns, name)
    return table

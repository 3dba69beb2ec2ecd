"""Each file format as numbered records, or as a grid of cells whose header is still to be found."""

import csv
import io
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError, needs_extra
from .cells import is_blank
from .text import MAX_BYTES, MAX_DEPTH, TOO_DEEP, check_size, json_values, read_bytes, read_text

Records = Iterable[tuple[int, Any]]
"""Each record with its line or row number. One that cannot be read is an `InputError`."""
Recognise = Callable[[Iterable[Any]], int]
"""Counts the wanted columns among some names."""

_HEADER_SEARCH_ROWS = 30
_MAX_ALIAS_GROWTH = 100
_WRAPPERS = ("data", "rows", "turns", "samples", "examples", "goldens", "test_cases", "testCases")


def read_records(path: Path, recognise: Recognise) -> tuple[str, Records]:
    """What the format calls a place in the file, and its records."""
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return "row", _parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        return "row", _under_header(path, _sheets(path), recognise)
    if suffix in (".xls", ".ods", ".numbers", ".gz", ".zip"):
        raise InputError(f"{path}: {suffix} files are not read. Save it as .xlsx, .csv or .jsonl.")
    text = read_text(path)
    if suffix in (".yaml", ".yml"):
        return "line", _yaml(path, text, recognise)
    is_json = suffix in (".json", ".jsonl", ".ndjson")
    if is_json or (suffix not in (".csv", ".tsv") and text.lstrip()[0] in "{["):
        values = list(json_values(text))
        if len(values) == 1 and (rows := _unwrapped(values[0][1], recognise)) is not None:
            return "row", enumerate(rows, 1)
        if len(values) > 1 and values[0][0] == values[-1][0]:
            return "row", enumerate((value for _, value in values), 1)
        return "line", values
    return "line", _under_header(path, [_csv(text, mark) for mark in ",;\t|"], recognise)


def _unwrapped(document: Any, recognise: Recognise) -> list[Any] | None:
    """The rows of a document that is one object: a list under some key, or a list per column."""
    if not isinstance(document, dict):
        return None
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        header = [str(name) for name in document["columns"]]
        return [_record(header, row) if isinstance(row, list) else row for row in document["data"]]
    columns = list(document.values())
    if recognise(document):
        if all(isinstance(column, dict) for column in columns):  # as pandas writes by default
            return [{name: document[name].get(key) for name in document} for key in columns[0]]
        if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
            rows = [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
            if len(columns) > 1:
                return rows
    for key, value in document.items():
        is_rows = isinstance(value, list) and value and isinstance(value[0], dict)
        if is_rows and (key in _WRAPPERS or recognise(value[0]) > recognise(document)):
            return list(value)
    return None


def _csv(text: str, delimiter: str) -> Iterator[tuple[int, Any]]:
    csv.field_size_limit(MAX_BYTES)  # The default of 128 KiB is less than a long list of contexts.
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    while True:
        start, before = lines.tell(), reader.line_num
        try:
            yield line, next(reader)
            line += reader.line_num - before
        except StopIteration:
            return
        except csv.Error:
            yield line, InputError('a quoted cell is not closed, or a " inside it is not doubled.')
            # The open quote has swallowed the rows after it, so go back for them.
            lines.seek(start)
            lines.readline()
            line += 1


def _sheets(path: Path) -> list[Records]:
    with needs_extra("files", "Reading a spreadsheet"):
        import openpyxl  # type: ignore[import-untyped]
    data = io.BytesIO(read_bytes(path))
    try:
        check_size(path, sum(entry.file_size for entry in zipfile.ZipFile(data).infolist()))
        sheets = openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some writers state a wrong size, which would lose rows.
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        return [list(enumerate(sheet.iter_rows(values_only=True), 1)) for sheet in visible]
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML readers raise.
        raise InputError(f"{path} is not a readable .xlsx file: {error}") from error


def _under_header(path: Path, grids: Iterable[Records], recognise: Recognise) -> Records:
    """The records under the row that names the most wanted columns, in whichever grid has it."""
    best: tuple[tuple[int, int], list[Any], list[tuple[int, Any]], Records] | None = None
    for grid in map(iter, grids):
        opening = list(islice(filter(_has_content, grid), _HEADER_SEARCH_ROWS))
        for index, (_, cells) in enumerate(opening):
            if isinstance(cells, InputError):
                continue
            rank = (recognise(cells), sum(not is_blank(cell) for cell in cells))
            if best is None or rank > best[0]:
                best = (rank, cells, opening[index + 1 :], grid)
            if rank[0] and rank[1] > 1:
                break
    if best is None:
        return
    _, cells, opening, rest = best
    header = ["" if cell is None else str(cell).strip() for cell in cells]
    counts = Counter(name.casefold() for name in header if name)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    for part in (opening, filter(_has_content, rest)):
        for number, row in part:
            if row != cells:  # Files that were joined repeat the header.
                yield number, _record(header, row)


def _has_content(numbered: tuple[int, Any]) -> bool:
    return isinstance(numbered[1], InputError) or not all(map(is_blank, numbered[1]))


def _record(header: list[str], row: Any) -> Any:
    if isinstance(row, InputError):
        return row
    # A spreadsheet's cells cannot slip into the next column, as those of a CSV row (a list) can.
    if isinstance(row, list):
        named = max((index for index, name in enumerate(header, 1) if name), default=0)
        if len(row) < named or not all(map(is_blank, row[len(header) :])):
            return InputError(
                f"it has {len(row)} cells where the header has {len(header)}. "
                "Put quotes around text that holds the separator or a line break."
            )
    return {
        name: None if index >= len(row) or row[index] == "" else row[index]
        for index, name in enumerate(header)
        if name
    }


def _parquet(path: Path) -> Records:
    with needs_extra("files", "Reading Parquet"):
        import pyarrow  # type: ignore[import-untyped]
        import pyarrow.parquet  # type: ignore[import-untyped]
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
        return enumerate(file.read().to_pylist(), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error


def _yaml(path: Path, text: str, recognise: Recognise) -> Records:
    with needs_extra("files", "Reading YAML"):
        import yaml  # type: ignore[import-untyped]

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        """Notes where each object starts, and keeps `answer: No` and `id: 010` as written."""

    def mapping(loader: Any, node: Any) -> _Located:
        record = _Located(loader.construct_mapping(node, deep=True))
        record.line = node.start_mark.line + 1
        return record

    Loader.add_constructor("tag:yaml.org,2002:map", mapping)
    for tag in ("bool", "int", "float", "timestamp"):
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: _scalar(node.value))
    try:
        _check_yaml_size(path, yaml.parse(text, Loader), len(text))
        documents = [document for document in yaml.load_all(text, Loader) if document is not None]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: invalid YAML ({getattr(error, 'problem', error)}).") from error
    for document in documents:
        rows = document if isinstance(document, list) else _unwrapped(document, recognise)
        for number, row in enumerate([document] if rows is None else rows, 1):
            yield getattr(row, "line", number), row


class _Located(dict[Any, Any]):
    line: int


def _scalar(text: str) -> Any:
    """A number or truth value where writing it back gives the same text; else the text."""
    for convert in (int, float):
        try:
            if str(convert(text)) == text:
                return convert(text)
        except (ValueError, TypeError):
            pass
    return {"true": True, "false": False}.get(str(text), text)


def _check_yaml_size(path: Path, events: Iterable[Any], length: int) -> None:
    """Refuse deep nesting, and aliases that multiply a file, before anything is built."""
    sizes: dict[str, int] = {}
    open_nodes: list[tuple[str, int]] = []
    size = 0
    for event in events:
        kind = type(event).__name__
        if kind in ("SequenceStartEvent", "MappingStartEvent"):
            open_nodes.append((event.anchor, size))
            size += 1
        elif kind in ("SequenceEndEvent", "MappingEndEvent"):
            anchor, start = open_nodes.pop()
            sizes[anchor] = size - start
        elif kind == "ScalarEvent":
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif kind == "AliasEvent":
            size += sizes.get(event.anchor, 0)
        if len(open_nodes) > MAX_DEPTH:
            raise InputError(f"{path}, line {event.start_mark.line + 1}: {TOO_DEEP}")
        if size > max(length * _MAX_ALIAS_GROWTH, 1 << 20):
            raise InputError(f"{path}: its aliases make it over {_MAX_ALIAS_GROWTH} times larger.")

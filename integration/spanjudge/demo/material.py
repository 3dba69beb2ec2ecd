"""The demo's documents and questions: our own, or the user's files."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.files import Row, read_table, read_text, to_list, to_text

_OWN = Path(__file__).parent
_PROSE = (".txt", ".md", ".markdown", ".rst")
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".yaml", ".yml", ".parquet", ".xlsx")
_PASSAGE_CHARACTERS = 1200
"""Three of these fit the small model's window, and keep it quick."""

_CORPUS_COLUMNS = {
    "id": (),
    "text": ("content", "page_content", "passage", "paragraph", "context", "body", "document"),
    "title": (),
}
_QUESTION_COLUMNS = {"question": ("user_input", "input", "query"), "questions": ()}

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Passage:
    id: str
    title: str
    text: str


def load(
    corpus: Path | None, questions: Path | None, warn: Warn
) -> tuple[list[Passage], list[str]]:
    if corpus and not questions and corpus.suffix.lower() not in _TABLES:
        raise InputError("--corpus needs --questions: a file with one question on each line.")
    passages = _read_corpus(corpus or _OWN / "handbook.md", warn)
    # A table of documents may carry its own questions.
    return passages, _read_questions(questions or corpus or _OWN / "questions.txt", warn)


def _read_corpus(path: Path, warn: Warn) -> list[Passage]:
    files = [path]
    if path.is_dir():
        found = sorted(path.rglob("*"))
        files = [each for each in found if each.suffix.lower() in _PROSE and each.is_file()]
    passages: list[Passage] = []
    for file in files:
        if file.suffix.lower() in _PROSE:
            passages += _prose(file)
            continue
        for row in _rows(file, _CORPUS_COLUMNS, ["text"], warn):
            title, text = to_text(row.values.get("title")), to_text(row.values.get("text"))
            passages += _pieces(row.id, title, text)
    if not passages:
        raise InputError(f"{path} holds no text. Give text or Markdown files, or a table.")
    return passages


def _prose(file: Path) -> Iterator[Passage]:
    title = file.stem
    for number, block in enumerate(re.split(r"\n\s*\n", read_text(file)), 1):
        heading = re.match(r"\s*#+ +(.*)\n?", block)
        title = heading[1].strip() if heading else title
        yield from _pieces(f"{file.name}#{number}", title, block[heading.end() if heading else 0 :])


def _pieces(name: str, title: str, text: str) -> Iterator[Passage]:
    # Whole sentences where they fit, and otherwise as much as fits.
    piece = (
        rf"\S.{{0,{_PASSAGE_CHARACTERS}}}(?:$|[.!?](?= )|[。！？])|\S.{{0,{_PASSAGE_CHARACTERS}}}"
    )
    for index, found in enumerate(re.findall(piece, " ".join(text.split()))):
        yield Passage(f"{name}.{index}" if index else name, title, found)


def _read_questions(path: Path, warn: Warn) -> list[str]:
    found: list[Any] = []
    if path.suffix.lower() not in _TABLES:
        found += read_text(path).splitlines()
    else:
        for row in _rows(path, _QUESTION_COLUMNS, [], warn):
            found.append(row.values.get("question"))
            found += to_list(row.values.get("questions") or [])
    texts = (to_text(each.get("question") if isinstance(each, dict) else each) for each in found)
    if questions := [text.strip() for text in texts if text.strip()]:
        return questions
    raise InputError(
        f"{path} holds no question. --questions takes one on each line, "
        "or a table with a `question` column."
    )


def _rows(path: Path, columns: dict[str, Any], required: list[str], warn: Warn) -> list[Row]:
    table = read_table(path, columns, required)
    for problem in table.problems:
        warn(problem.message)
    return table.rows

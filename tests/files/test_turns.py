import csv
import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.evaluation import Context, Turn
from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.files import read_turns, turns_from_rows

ROWS = [
    {
        "id": "a",
        "question": 'Is it "free"; or not?',
        "contexts": ["Oui, c'est\nlibre.", "[1] É"],
        "answer": "No",
    },
    {"id": "007", "question": "When?", "contexts": [], "answer": "07:00"},
]
TURNS = [Turn(**row) for row in ROWS]
DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture
def load(tmp_path):
    def load(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_turns(tmp_path / name)

    return load


def with_title_and_notes(frame, path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [
        ["Question"],
        [],
        [None, *frame],
        [],
        *([None, *map(str, r)] for r in frame.values),
    ]:
        sheet.append(row)
    book.save(path)


WRITERS = {
    "lines.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "list.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "table.json": lambda frame, path: frame.to_json(path, orient="table", index=False),
    "split.json": lambda frame, path: frame.to_json(path, orient="split"),
    "columns.json": lambda frame, path: frame.to_json(path),
    "lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"))),
    "plain.csv": lambda frame, path: frame.to_csv(path),
    "excel.CSV": lambda frame, path: frame.to_csv(
        path, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "numpy.csv": lambda frame, path: frame.assign(contexts=frame.contexts.map(np.array)).to_csv(
        path
    ),
    "tabs.tsv": lambda frame, path: frame.to_csv(path, sep="\t", quoting=csv.QUOTE_ALL),
    "list.yaml": lambda frame, path: path.write_text(yaml.dump(ROWS)),
    "wrapped.yml": lambda frame, path: path.write_text(yaml.dump({"name": "x", "cases": ROWS})),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "book.xlsx": lambda frame, path: frame.to_excel(path),
    "titled.xlsx": with_title_and_notes,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_turns(tmp_path, name):
    WRITERS[name](pd.DataFrame(ROWS), tmp_path / name)
    loaded = read_turns(tmp_path / name)
    assert (loaded.turns, loaded.problems) == (TURNS, [])


def test_a_title_empty_rows_and_loose_headers(load):
    text = "Answers, March;;\n\n Question ;ANSWER;Key Points;Tags;Cost\n;;;;\n"
    text += 'Why?;So.;"a\nb";x, y;0,5\n'
    assert load("t.csv", text).turns == [
        Turn(
            id="1",
            question="Why?",
            answer="So.",
            key_points=["a", "b"],
            tags=["x", "y"],
            extra={"Cost": "0,5"},
        )
    ]


@pytest.mark.parametrize(
    "names",
    [
        ("user_input", "retrieved_contexts", "response", "reference"),
        ("question", "contexts", "answer", "ground_truth"),
        ("input", "retrieval_context", "actual_output", "expected_output"),
        ("input", "retrievalContext", "actualOutput", "expectedOutput"),
    ],
)
def test_other_tools_names(names):
    row = dict(zip(names, ["Q", ["C"], "A", "R"], strict=True)) | {"context": ["Ideal"]}
    assert turns_from_rows([row]).turns == [
        Turn(
            id="1",
            question="Q",
            contexts=["C"],
            answer="A",
            reference="R",
            extra={"context": ["Ideal"]},
        )
    ]


def test_deepevals_csv_joins_contexts_with_bars(load):
    (turn,) = load("t.csv", "input,actual_output,retrieval_context\nQ,A,One.|Two | three.\n").turns
    assert [context.text for context in turn.contexts] == ["One.", "Two | three."]
    row = {"input": "Q", "retrieval_context": "deepeval_source=a.md,deepeval_context=One."}
    assert turns_from_rows([row]).turns[0].contexts == (
        Context(text="One.", metadata={"source": "a.md"}),
    )


def test_deepevals_ideal_context_never_stands_in_for_an_empty_retrieval():
    row = {"input": "Q", "actual_output": "A", "retrieval_context": None, "context": ["Ideal"]}
    assert turns_from_rows([row]).turns[0].contexts == ()


def test_dataframe_records():
    frame = pd.DataFrame(
        {
            "id": [5, None],
            "question": ["Q", None],
            "contexts": [np.array(["a", "b"]), np.nan],
            "answer": ["A", "B"],
            "votes": pd.array([1, None], dtype="Int64"),
            "when": pd.to_datetime([date(2026, 1, 2), None]),
            "scores": [np.array([0.5, np.nan]), {"x": np.float32(1)}],
        }
    )
    first, second = turns_from_rows(frame.to_dict("records")).turns
    extra = {"votes": 1, "when": "2026-01-02T00:00:00", "scores": [0.5, None]}
    assert first == Turn(id="5", question="Q", contexts=["a", "b"], answer="A", extra=extra)
    assert second == Turn(
        id="2", answer="B", extra={"votes": None, "when": None, "scores": {"x": 1}}
    )


@pytest.mark.parametrize(
    "history",
    [
        [
            {"role": "system", "content": "S"},
            {"role": "User", "content": "Q"},
            {"role": "ai", "content": "A"},
        ],
        [{"speaker": "user", "text": "Q"}, {"speaker": "agent", "text": "A"}],
        "[('human', 'Q'), ('ai', 'A')]",
        [["Q", "A"]],
    ],
)
def test_history(history):
    (turn,) = turns_from_rows([{"question": "Next?", "history": history}]).turns
    assert [(m.role, m.content) for m in turn.history] == [("user", "Q"), ("assistant", "A")]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[1] A cited passage [2]", [Context(text="[1] A cited passage [2]")]),
        ("[Note] text", [Context(text="[Note] text")]),
        ("[“a”, “b”]", [Context(text="a"), Context(text="b")]),
        (
            [{"page_content": "T", "id": 3, "metadata": {"a": 1}}],
            [Context(text="T", id="3", metadata={"a": 1})],
        ),
    ],
)
def test_contexts(cell, expected):
    assert list(turns_from_rows([{"answer": "A", "contexts": cell}]).turns[0].contexts) == expected


def test_yaml_keeps_text_as_it_was_typed(load):
    (turn,) = load(
        "t.yaml", "- {id: 010, question: 12:30, answer: No, reference: 1.10, n: 2}"
    ).turns
    assert turn == Turn(id="010", question="12:30", answer="No", reference="1.10", extra={"n": 2})


def test_a_single_turn_with_objects_for_contexts(load):
    row = {"question": "Q", "answer": "A", "contexts": [{"id": "d", "text": "T"}]}
    assert load("t.json", json.dumps(row, indent=1)).turns == [Turn(id="1", **row)]


GOOD = '{"question": "Q"}\n'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", GOOD + '{"question": "cut\n' + GOOD, "line 2: invalid JSON"),
        ("t.jsonl", GOOD + '{"question": [\n' + GOOD, "line 2: invalid JSON"),
        ("t.json", f'[\n  {GOOD},\n  {{"a": 1,}},\n  {GOOD}]', "line 4: invalid JSON"),
        ("t.json", f"[{GOOD.strip()}, 7, {GOOD.strip()}]", "row 2: expected an object"),
        ("t.json", f"[\n  {GOOD},\n  {GOOD}", "line 5: the list is not closed"),
        ("t.jsonl", GOOD + "7\n" + GOOD, "line 2: expected an object"),
        (
            "t.jsonl",
            GOOD + '{"a":' * 60 + "1" + "}" * 60 + "\n" + GOOD,
            "line 2: it is nested more than 50",
        ),
        ("t.jsonl", GOOD + '{"a":' * 9999 + "\n" + GOOD, "line 2: it is nested more than 50"),
        (
            "t.jsonl",
            GOOD + '{"answer": {"a": 1}}\n' + GOOD,
            "line 2: column 'answer': expected text",
        ),
        ("t.jsonl", GOOD + '{"note": 1}\n' + GOOD, "line 2: it has neither a question nor"),
        ("t.jsonl", '{"id": 9, "question": "Q"}\n' * 2 + GOOD, "line 2: its id is already used"),
        ("t.csv", 'question,answer\n"Q\nQ",A\nQ,A, too\nQ,A\n', "line 4: it has 3 cells"),
        ("t.csv", 'question,answer\nQ,A\n"Q,A\nQ,A\n', "line 3: a quoted cell is not closed"),
        (
            "t.csv",
            "question,contexts\nQ,\nQ,\"['a', 'b\"\nQ,\n",
            "line 3: column 'contexts': it starts like",
        ),
        (
            "t.csv",
            "question,contexts\nQ,\nQ,['a' ... 'z']\nQ,\n",
            "line 3: column 'contexts': it starts like",
        ),
        (
            "t.yaml",
            "- question: Q\n\n- question: Q\n  history: [hi]\n- question: Q",
            "line 3: column 'history'",
        ),
    ],
    ids=lambda value: value[-25:],
)
def test_one_bad_row_does_not_cost_the_others(load, name, text, message):
    loaded = load(name, text)
    assert len(loaded.turns) == 2
    (problem,) = loaded.problems
    assert f"{name}, {message}" in problem.message


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", " \n", "is empty"),
        ("t.csv", "question,answer\n", "has no rows"),
        ("t.json", "[]", "has no rows"),
        ("t.csv", "qestion,note\nQ,N\n", "Is 'qestion' a misspelling"),
        ("t.csv", "question,anwser\nQ,A\n", "Is 'anwser' a misspelling"),
        ("t.csv", "question,answer,contxts\nQ,A,C\n", "Is 'contxts' a misspelling"),
        ("t.csv", "question,answer,Answer\nQ,A,B\n", "two columns named"),
        ("t.csv", "question\ncafé".encode("cp1252"), "line 2: this is not UTF-8"),
        ("t.yaml", "- question: [\n", "line 2: invalid YAML"),
        ("t.yaml", "- !!python/name:os.getcwd", "invalid YAML"),
        ("t.yaml", "[" * 99 + "]" * 99, "nested more than 50"),
        ("t.yaml", ALIASES, "aliases"),
        ("t.xlsx", "question", "not a readable .xlsx"),
        ("t.parquet", "question", "not a readable Parquet"),
        ("t.xls", "question", "Save it as .xlsx"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_unusable_files(load, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(name, content)


def test_missing_and_oversized_files(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_turns(tmp_path / "t.csv")
    with open(tmp_path / "t.csv", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="limit of 1 GiB"):
        read_turns(tmp_path / "t.csv")


def test_a_very_long_cell(load):
    assert (
        len(load("t.csv", f"question,contexts\nQ,{'x' * 300_000}").turns[0].contexts[0].text)
        == 300_000
    )


TEXT = st.text("ab ,;|\t\n\"'[]\\é", min_size=1).map(lambda text: f"x{text}x")


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.lists(st.tuples(TEXT, st.lists(TEXT, max_size=3)), min_size=1, max_size=3),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_csv_file(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("question", "contexts"), *rows])
    turns = read_turns(path).turns
    assert [(turn.question, [c.text for c in turn.contexts]) for turn in turns] == rows


def test_text_formats_import_no_table_library(tmp_path):
    (tmp_path / "t.csv").write_text("question\nQ")
    code = (
        "import sys; from spanjudge.evaluation.files import read_turns; read_turns(sys.argv[1]); "
        "print({'pandas', 'pyarrow', 'openpyxl', 'yaml'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path / "t.csv"]).strip()
        == b"set()"
    )


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the shared folder")
@pytest.mark.parametrize(
    "name",
    [
        "clapnq",
        "expertqa_claims",
        "halueval_qa",
        "hotpotqa",
        "mtrag_human",
        "ragtruth_qa",
        "ragtruth_summary",
    ],
)
def test_public_sets_load_whole(name):
    path = DATA / f"{name}.jsonl"
    loaded = read_turns(path)
    assert (len(loaded.turns), loaded.problems) == (path.read_bytes().count(b"\n"), [])

from datetime import UTC, datetime

import pytest

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.files import read_table, to_bool, to_number, to_time


def test_a_reader_brings_its_own_columns(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text('Export\n\nTime Stamp;Score;Judge A\n2026-01-02;0,5;"yes\n"\n;0,25;no\n')
    columns = {"time": ["timestamp"], "value": ["score"], "session": []}
    first, second = read_table(path, columns, required=["time", "value"]).rows
    assert (first.values, first.extra) == (
        {"time": "2026-01-02", "value": "0,5"},
        {"Judge A": "yes\n"},
    )
    assert (second.id, second.line, second.values["time"]) == ("2", 6, None)
    assert second.problem("no time.").message == f"{path}, line 6: no time."
    assert read_table(path).rows[1].extra == {"Time Stamp": None, "Score": "0,25", "Judge A": "no"}
    with pytest.raises(InputError, match=r"scores.csv has no 'session' column"):
        read_table(path, columns, required=["session"])


NOON = datetime(2026, 3, 14, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("convert", "cells", "expected"),
    [
        (to_number, [0.125, "0,125", " .125", "12,5 %", "1.25e-1"], 0.125),
        (to_number, ["1.234,5", "1,234.5", "1 234,5"], 1234.5),
        (to_number, [None, " ", "N/A", "NaN"], None),
        (to_bool, [True, 1, 1.0, "Yes ", "TRUE", "pass"], True),
        (to_bool, [False, 0, "n", "False", "0.0"], False),
        (to_bool, [None, ""], None),
        (to_time, ["2026-03-14T13:00+01:00", "2026/03/14 12:00", "14 March 2026 12:00"], NOON),
        (to_time, ["14/03/2026 12:00", "3/14/26 12:00 PM", "14.03.2026 12:00"], NOON),
        (to_time, [NOON.timestamp(), int(NOON.timestamp() * 1000)], NOON),
        (to_time, ["01.02.2026", "20260201"], datetime(2026, 2, 1, tzinfo=UTC)),
    ],
)
def test_spellings(convert, cells, expected):
    assert [convert(cell) for cell in cells] == [expected] * len(cells)


@pytest.mark.parametrize(
    ("convert", "cell", "cause"),
    [
        (to_number, "1,234", "ambiguous"),
        (to_number, "inf", "not a number"),
        (to_number, "0.5 0.7", "not a number"),
        (to_number, "3 4", "not a number"),
        (to_bool, "maybe", "neither yes nor no"),
        (to_time, "01/02/2026", "day or month first"),
        (to_time, "March 14", "not a date"),
        (to_time, "2026-03-14 12:00 XYZ", "not a date"),
    ],
)
def test_nothing_is_guessed(convert, cell, cause):
    with pytest.raises(InputError, match=cause):
        convert(cell)


def test_a_caller_may_settle_the_order_of_day_and_month():
    assert [to_time("01/02/2026", day_first).month for day_first in (True, False)] == [2, 1]

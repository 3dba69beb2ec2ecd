"""`spanjudge drift`: replaying files, and the test alert."""

import json
import random
import subprocess
import sys

import pytest

from spanjudge.drift.replay import replay
from spanjudge.evaluation.errors import InputError
from support.alert_sink import SECRET

FALL = [1] * 200 + [0] * 20
START = 1_800_000_000


def write(path, *lines):
    path.write_text("\n".join(lines))
    return path


def alerts(path):
    return [
        (a.incident.metric, a.row, a.incident.movements[0].direction)
        for a in replay(path, 0.05).alerts
    ]


def test_a_replay_prints_one_line_for_each_alert(folder):
    rng, rows = random.Random(0), []
    for n in range(600):
        late = {"time": START + n, "app_version": "<b>2</b>" if n >= 400 else "1"}
        rows.append(late | {"metric": "steady", "value": rng.random()})
        rows.append(late | {"metric": "<i>falls", "value": rng.random() / (3 if n >= 400 else 1)})
    folder.write("scores.jsonl", "\n".join(map(json.dumps, rows)))
    (alert,) = folder.json("drift", "scores.jsonl", "--html", "report.html")
    assert (alert["metric"], alert["direction"], alert["cause"]) == ("<i>falls", "down", "unknown")
    assert 800 < alert["row"] < 880
    assert rows[alert["row"]]["metric"] == "<i>falls"
    assert alert["goes_with"][0]["value"] == "<b>2</b>"
    page = (folder.path / "report.html").read_text()
    assert "&lt;b&gt;2" in page
    assert "<b>" not in page
    assert "<i>" not in page
    assert not (folder.path / ".spanjudge").exists()


def test_rows_count_in_the_file_s_order_but_are_read_in_time_s(tmp_path):
    rows = [f"{START + n},{value}" for n, value in enumerate(FALL)]
    ((_, row, _),) = alerts(write(tmp_path / "a.csv", "time,value", *rows))
    assert 200 < row < 210
    assert alerts(write(tmp_path / "b.csv", "time,value", *rows[::-1])) == [
        ("value", 219 - row, "down")
    ]


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "inf", "-Infinity", "error", "1e300"])
def test_what_is_no_score_is_no_zero(tmp_path, cell):
    values = [1] * 200 + [cell] * 50
    result = replay(
        write(tmp_path / "a.csv", "time,value", *(f"{n},{v}" for n, v in enumerate(values))), 0.05
    )
    assert (result.alerts, result.series[0].count) == ([], 200)
    assert result.unscored + len(result.problems) == 50


@pytest.mark.parametrize("cells", [("pass", "fail"), ("0,9", "0,2"), ("95%", "40%"), ("5", "1")])
def test_any_scale(tmp_path, cells):
    rows = (f"2027-01-01 10:{n // 60:02}:{n % 60:02};{cells[1 - v]}" for n, v in enumerate(FALL))
    assert [each[2] for each in alerts(write(tmp_path / "a.csv", "Timestamp;Score", *rows))] == [
        "down"
    ]


def test_nanoseconds_and_a_metric_in_two_spellings(tmp_path):
    rows = (f"{START + n}000000000,{v},{'Tone' if n % 2 else 'tone'}" for n, v in enumerate(FALL))
    (alert,) = replay(write(tmp_path / "a.csv", "time,value,metric", *rows), 0.05).alerts
    assert (alert.incident.metric, alert.incident.began) == ("tone", START + 200)


def test_a_newest_first_file_of_bare_dates_is_read_from_its_end(tmp_path):
    rows = [f"2027-01-{1 + n // 110:02},{value}" for n, value in enumerate(FALL)]
    ((_, row, _),) = alerts(write(tmp_path / "a.csv", "time,value", *rows))
    assert alerts(write(tmp_path / "b.csv", "time,value", *rows[::-1])) == [
        ("value", 219 - row, "down")
    ]


@pytest.mark.parametrize("status", ["FAILED", "Error", " Skipped"])
def test_a_failure_in_any_case_is_no_score(tmp_path, status):
    rows = (f"{n},{value},{'OK' if value else status}" for n, value in enumerate(FALL))
    result = replay(write(tmp_path / "a.csv", "time,value,status", *rows), 0.05)
    assert (result.alerts, result.unscored) == ([], 20)


@pytest.mark.parametrize(("columns", "found"), [("name,note", ["0", "1"]), ("name,metric", ["m"])])
def test_name_is_the_metric_unless_that_has_a_column(tmp_path, columns, found):
    rows = (f"{n},{value},{value},m" for n, value in enumerate(FALL))
    result = replay(write(tmp_path / "a.csv", f"time,value,{columns}", *rows), 0.05)
    assert [each.metric for each in result.series] == found


@pytest.mark.parametrize("name", ["Refusal_Rate", "refusal rate", "RefusalRate", "REFUSAL-RATE"])
def test_more_refusals_are_worse_in_any_spelling(tmp_path, name):
    rows = (f"{n},{1 - value},{name}" for n, value in enumerate(FALL))
    (alert,) = replay(write(tmp_path / "a.csv", "time,value,metric", *rows), 0.05).alerts
    assert (alert.incident.metric, alert.incident.worse) == ("refusal_rate", True)


def test_versions_are_not_pooled(tmp_path):
    rows = (f"{n},{value},local,v{value}" for n, value in enumerate(FALL))
    assert alerts(write(tmp_path / "a.csv", "time,value,evaluator,version", *rows)) == []


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["time,valeu", "1,1"], "no 'value' column"),
        (["time,value,sesion", "1,1,a"], "misspelling"),
        (["time,value", "soon,1"], "line 2: 'soon' is not a date"),
        (["time,value", "1,"], "holds no score"),
    ],
)
def test_bad_files(tmp_path, lines, complaint):
    with pytest.raises(InputError, match=complaint):
        replay(write(tmp_path / "a.csv", *lines), 0.05)


def test_a_test_alert_reaches_every_channel_and_reveals_no_address(folder, sink):
    apprise = sink.url.replace("http://", "json://")
    folder.env |= {"SPANJUDGE_WEBHOOK_URL": sink.url, "SPANJUDGE_ALERT_URLS": apprise}
    assert [line["sent"] for line in folder.json("drift", "--test-alert")] == [True, True]
    assert sink.received[0]["event"] == "test"
    assert "test alert" in sink.received[1]["title"]

    sink.status = 403
    refused = folder.run("drift", "--test-alert", status=3)
    folder.env["SPANJUDGE_ALERT_URLS"] = f"nonsense://{SECRET}"
    unreadable = folder.run("drift", "--test-alert", status=2)
    assert "status 403" in refused.stdout
    assert SECRET not in refused.stdout + refused.stderr + unreadable.stderr


def test_status_stays_light():
    code = "import sys, spanjudge.cli.status; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "scipy", "pandas", "aiohttp"} & set(loaded)

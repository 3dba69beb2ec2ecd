"""Scoring older traces, and scoring again."""

import sqlite3
from contextlib import closing

import pytest

from support.folder import PROBE, eventually
from support.rag_traces import rag_trace


def test_a_backfill_takes_its_period_and_replaces_scores_only_on_request(folder, phoenix, project):
    older, recent, scored = rag_trace("older?", age=7200), rag_trace(age=60), rag_trace(age=60)
    phoenix.store(project, older, recent, scored)
    theirs = {"span_id": scored.span_id, "name": "faithfulness.probe", "annotator_kind": "LLM"}
    body = {"data": [theirs | {"result": {"score": 0.125}}]}
    phoenix.call("POST", "/v1/span_annotations?sync=true", body)

    def faithfulness():
        return [
            phoenix.scores(project, t).get("faithfulness.probe") for t in (older, recent, scored)
        ]

    folder.run("worker", "--once", "--since", "1h")
    assert faithfulness() == [None, 0.75, 0.125]

    folder.configure(PROBE, "value = 0.5")
    folder.run("worker", "--once", "--since", "1 day")
    assert faithfulness() == [0.5, 0.75, 0.125]
    versions = {each["version"] for each in folder.status()["metrics"]}
    assert len(versions) == 2, "versions are never pooled"

    folder.run("worker", "--once", "--since", "all", "--replace")
    assert faithfulness() == [0.5, 0.5, 0.5]

    folder.write("judge-is-down", "")
    folder.run("worker", "--once", "--since", "all", "--replace", status=3)
    assert faithfulness() == [0.5, 0.5, 0.5], "a failure never replaces a score"


def test_a_long_backfill_resumes_and_live_traffic_goes_first(folder, phoenix, project):
    folder.configure(PROBE, "seconds = 0.5")
    # More spans than one page holds, with a trace across the page's edge.
    phoenix.store(project, *(rag_trace(f"old {n}?", age=600) for n in range(200)))
    worker = folder.worker("--since", "1h")
    eventually(folder.judged)
    live = rag_trace("live?")
    phoenix.store(project, live)
    eventually(lambda: "live?" in folder.judged())
    assert worker.stop() == 0
    assert len(folder.judged()) < 201

    folder.configure(PROBE)
    folder.run("worker", "--once", "--since", "1h")
    assert sorted(folder.judged()) == sorted([*(f"old {n}?" for n in range(200)), "live?"])


def test_an_interrupted_replacement_resumes_and_no_other_run_takes_it_over(
    folder, phoenix, project
):
    phoenix.store(project, *(rag_trace(f"{n}?", age=7200) for n in range(40)))
    folder.run("worker", "--once", "--since", "all")
    folder.configure(PROBE, "seconds = 1")
    worker = folder.worker("--since", "all", "--replace")
    eventually(lambda: len(folder.judged()) > 40)
    worker.stop()
    with closing(sqlite3.connect(folder.path / ".spanjudge/spanjudge.db")) as store, store:
        store.execute("UPDATE jobs SET state = 'held' WHERE state = 'pending'")  # as while reading
    held = folder.status()["held"]
    assert held > 0

    folder.configure(PROBE)
    folder.run("worker", "--once", "--since", "1h")
    assert folder.status()["held"] == held
    folder.run("worker", "--once", "--since", "all", "--replace")
    assert sorted(folder.judged()) == sorted(2 * [f"{n}?" for n in range(40)])


def test_what_failed_in_an_outage_can_be_scored_later(folder, phoenix, project):
    trace = rag_trace()
    phoenix.store(project, trace)
    folder.write("judge-is-down", "")
    assert "the judge is down" in folder.run("worker", "--once", "--since", "1h", status=3).stderr
    assert set(phoenix.scores(project, trace).values()) == {None}
    status = folder.status()
    assert (status["scored"], status["failed"]) == (0, 2)
    assert {(each["mean"], each["coverage"]) for each in status["metrics"]} == {(None, 0)}

    (folder.path / "judge-is-down").unlink()
    folder.run("worker", "--once", "--retry")
    assert phoenix.scores(project, trace)["faithfulness.probe"] == 0.75
    assert folder.status()["failed"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "01/02/2027"], "Cannot read --since"),
        (["--since", "2999-01-01"], "in the future"),
        (["--replace"], "--replace needs --since"),
        (["--since", "1h", "--project", "defualt"], "Did you mean 'default'"),
        (["--listen", "0.0.0.0:0"], "needs a token"),
        (["--listen", "nowhere"], "Write PORT or HOST:PORT"),
    ],
)
def test_bad_options_name_the_cause(folder, project, arguments, message):
    assert message in folder.run("worker", "--once", *arguments, status=2).stderr

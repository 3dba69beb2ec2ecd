"""The caps and the rate limit, as several workers share them."""

import random
import sqlite3
from contextlib import closing

import pytest

from spanjudge.settings import BudgetSettings, Settings
from spanjudge.store import spending
from spanjudge.store.database import Database
from support.fake_judge import FakeJudge
from support.folder import NO_PHOENIX, Folder, eventually
from support.rag_traces import rag_trace, send, thumb

LLM = 'evaluators = ["llm:fake"]'


@pytest.fixture
def judge(folder):
    with FakeJudge() as judge:
        folder.env["OPENAI_BASE_URL"] = judge.url
        yield judge


def test_workers_share_the_daily_cap_and_the_rate_limit(folder, judge, postgres, tmp_path):
    folder.env["SPANJUDGE_DATABASE_URL"] = postgres.new_database()
    limited = '[evaluator."llm:fake"]\ncalls_per_minute = 300\nconcurrency = 2'
    with Folder(tmp_path / "second") as second:
        second.env = folder.env
        for each in (folder, second):
            each.configure(LLM, limited, NO_PHOENIX, "[budget]\nmax_calls = 40")
        workers = [each.start("worker", "--listen", "0") for each in (folder, second)]
        url, _ = (worker.ready().url for worker in workers)
        send(url, "default", *(rag_trace(f"Is {n} refunded?") for n in range(60)))
        folder.settled(results=180)
        for worker in workers:
            worker.stop()

    times = sorted(request.time for request in judge.requests)
    assert 10 <= len(times) <= 40
    assert times[-1] - times[0] > 0.7 * 0.2 * (len(times) - 1)
    status = folder.status()
    assert status["calls_today"] == len(times)
    for metric in status["metrics"]:
        assert (metric["scored"], metric["skipped"]) == (len(times), {"budget": 60 - len(times)})

    folder.configure(LLM, NO_PHOENIX, "[budget]\nmax_calls = 1")
    folder.run("worker", "--once", "--retry", status=2)
    folder.run("worker", "--once", "--retry", "--max-calls", "50")
    assert len(judge.requests) == 60
    assert {metric["coverage"] for metric in folder.status()["metrics"]} == {1}


def test_a_thumbs_down_beats_the_budgets_sampling_and_a_retry_restores_the_sample(folder, judge):
    folder.configure(LLM, NO_PHOENIX, "[budget]\nmax_calls = 40")
    worker = folder.worker("--listen", "0")
    refusals = [rag_trace(f"Is {n} known?", "I don't know.") for n in range(10)]
    send(worker.url, "default", *(rag_trace(f"Is {n} refunded?") for n in range(30)), *refusals)
    folder.settled(results=120)
    [faithfulness] = [m for m in folder.status()["metrics"] if m["metric"] == "faithfulness"]
    assert faithfulness["refusal_rate"] == 0.25, "unjudged answers are no refusals"

    with closing(sqlite3.connect(folder.path / ".spanjudge/spanjudge.db")) as store, store:
        store.execute("UPDATE spending SET calls = 30, offered = 1000000000")  # a flood of traffic
    disliked = rag_trace("Is it disliked?")
    send(worker.url, "default", thumb(disliked, False), disliked)
    eventually(lambda: folder.count("jobs WHERE lane = 'flagged' AND state = 'done'"))
    worker.stop()

    folder.run("worker", "--once", "--retry")
    status = folder.status()
    assert (status["flagged"], status["scored"]) == (0, 31 * 3 + 10)
    assert len(judge.requests) == 41


def test_a_backfill_over_its_cap_stops_before_the_first_call(folder, judge, phoenix, project):
    phoenix.store(project, *(rag_trace(f"Is {n} refunded?") for n in range(5)))
    folder.configure(LLM, "[budget]\nmax_calls = 4")
    assert "about 5 judge calls" in folder.run("worker", "--once", "--since", "1h", status=2).stderr
    folder.run("worker", "--once")
    assert judge.requests == []

    folder.configure(LLM, "[budget]\nmax_calls = 5")
    folder.run("worker", "--once", "--since", "1h")
    assert len(judge.requests) == 5
    assert folder.status()["calls_today"] == 0, "a backfill has a cap of its own"

    folder.run("erase", "--trace", folder.query("SELECT trace_id FROM turns")[0][0])
    assert folder.count("replies") == 4


@pytest.mark.parametrize(("offered", "share"), [(2400, 0.1), (200, 1.0)])
def test_traffic_over_the_cap_is_sampled_evenly_over_the_day(tmp_path, monkeypatch, offered, share):
    monkeypatch.chdir(tmp_path)
    cap, luck, midnight = BudgetSettings(max_calls=240), random.Random(7), 20_000 * 86_400
    by_quarter = [0] * 8
    with closing(Database(Settings())) as database, database.writing() as connection:
        for n in range(2 * offered):
            now = midnight + n * 86_400 / offered
            charge = spending.Charge("", luck.random(), scope=spending.day_of(now))
            if spending.admit(connection, charge, cap, now) is None:
                by_quarter[4 * n // offered] += spending.reserve(connection, charge.scope, 1, cap)
    assert max(sum(by_quarter[:4]), sum(by_quarter[4:])) <= 240
    assert min(by_quarter[:4]) > 0.5 * share * offered / 4
    assert by_quarter[4:] == pytest.approx([share * offered / 4] * 4, rel=0.25)

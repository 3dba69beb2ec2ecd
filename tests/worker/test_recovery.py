"""Crashes, and several workers on one PostgreSQL."""

from collections import Counter

from support.chaos import Chaos
from support.folder import NO_PHOENIX, PROBE, Folder, eventually
from support.rag_traces import rag_trace, send


def test_a_turn_that_crashes_its_worker_is_parked_and_its_batch_goes_on(folder):
    folder.configure(PROBE, "seconds = 0.05", NO_PHOENIX)
    worker = folder.worker("--listen", "0")
    questions = ["first?", "second?", "poison?", "fourth?"]
    send(worker.url, "default", *map(rag_trace, questions))
    assert worker.process.wait(30) == -9
    for _ in range(3):
        folder.run("worker", "--once", status=-9)
    folder.start("worker", "--once").process.wait(60)

    status = folder.status()
    assert (status["scored"], status["failed"], status["waiting"]) == (6, 2, 0)
    assert status["judge_error"].startswith("Parked")


def test_a_dead_workers_turns_are_taken_over(postgres, tmp_path):
    database = {"SPANJUDGE_DATABASE_URL": postgres.new_database()}
    with Folder(tmp_path / "a") as doomed, Folder(tmp_path / "b") as survivor:
        doomed.env |= database
        survivor.env |= database
        doomed.configure(PROBE, "seconds = 600", NO_PHOENIX)
        survivor.configure(PROBE, NO_PHOENIX, "[worker]\ntakeover_seconds = 3")
        worker = doomed.worker("--listen", "0")
        questions = [f"{n}?" for n in range(10)]
        send(worker.url, "default", *map(rag_trace, questions))
        eventually(lambda: len(doomed.judged()) == 10)
        heir = survivor.worker()
        assert survivor.judged() == []

        worker.kill()
        survivor.settled(results=20)
        assert Counter(survivor.judged()) == Counter(questions)
        assert heir.events("takeover")
        eventually(lambda: survivor.count("dbos.workflow_status") == 0)


def test_nothing_is_lost_or_bought_twice_when_everything_fails(postgres, tmp_path):
    with Chaos(tmp_path, postgres, seed=1, missing_span_seconds=45) as chaos:
        audit = chaos.run(turns=120, seconds=12, kills=3)
    assert audit.reached_a_source > 60
    assert audit.without_exactly_one_score_per_metric == 0
    assert audit.not_in_phoenix_exactly_once == 0
    assert audit.bought_again_after_recording == 0
    assert audit.undeliverable == audit.lost_by_phoenix

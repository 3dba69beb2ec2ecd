"""Checks of the anchors: what they cost, who makes them, and what follows when they fail."""

import pytest
from sqlalchemy import func, select

from spanjudge.drift.watch import Check, Watch
from spanjudge.store import privacy, watches
from spanjudge.store.observations import Key
from spanjudge.store.schema import turns

HOUR, DAY = 3600, 86_400
KEY = Key("lab", "default", "")


@pytest.fixture(autouse=True)
def _no_gathering(monkeypatch):
    monkeypatch.setattr("spanjudge.drift.verdicts._GATHERING_SECONDS", 0)


def version(lab):
    with lab.database.reading() as connection:
        return watches.summaries(connection)[KEY].version


async def fall(lab, **options):
    await lab.serve(110, **options)
    await lab.serve(30, invented=1, **options)


async def test_a_rollback_is_followed_though_skips_keep_coming(lab, sink, wait):
    await lab.serve(150)
    lab.judge.version = "2"
    await lab.serve(5)
    lab.judge.version = "1"
    for _ in range(3):
        wait(40)
        lab.judge.cap_spent = True
        skipped = await lab.prepare(1)
        lab.judge.cap_spent = False
        await lab.cost_of_watching(skipped)
        await lab.serve(30, invented=0.9)
    assert version(lab) == "1"
    assert [(each["kind"], each["direction"]) for each in sink.received] == [("quality", "down")]


async def test_a_leftover_s_refusals_are_left_out_with_its_scores(lab, sink):
    await lab.serve(150)
    lab.judge.version = "2"
    await lab.serve(5)
    lab.judge.version = "1"
    await lab.serve(30, answer="I don't know.")
    assert (lab.stream("refusal_rate").recent.n, sink.received) == (5, [])


@pytest.mark.parametrize("trouble", ["cap_spent", "down"])
async def test_a_new_version_waits_out_a_spent_cap_or_an_outage(lab, sink, wait, trouble):
    await fall(lab)
    lab.judge.version = "2"
    lab.record(await lab.prepare(5, invented=0.9))
    setattr(lab.judge, trouble, True)
    for _ in range(13):
        assert await lab.cost_of_watching() < 20
        wait(901)
    assert [each.kind for each in lab.still_open()] == ["quality"] + ["failing"] * lab.judge.down
    setattr(lab.judge, trouble, False)
    await lab.serve(30, invented=0.9)
    assert (version(lab), lab.stream().state) == ("2", "changed")
    await lab.serve(150)
    told = [each["event"] for each in sink.received if each["kind"] == "quality"]
    assert (told, lab.still_open()) == (["alert", "recovery"], [])


@pytest.mark.parametrize("anchors", [0, 100])
async def test_a_lost_baseline_is_told_and_is_no_recovery(lab, sink, wait, anchors):
    lab.options["drift"] = {"anchors": anchors}
    await fall(lab, tags=["old"])
    lab.judge.version, lab.judge.fails_on = "2", {"old"}
    for _ in range(12):
        wait(901)
        await lab.serve(1, invented=0.9)
    told = [(each["event"], each["state"], each["severity"]) for each in sink.received]
    assert told == [("alert", "open", "failure"), ("lost", "lost", "failure")]
    assert sink.received[1]["text"].startswith("Baseline lost, not recovered: faithfulness fell")
    assert (lab.still_open(), lab.stream().state) == ([], "still learning")


@pytest.mark.parametrize(("price", "alert", "upgrade"), [(4, 50, 100), (13, 30, 30), (150, 10, 10)])
async def test_a_check_takes_a_share_of_the_cap(lab, sink, price, alert, upgrade):
    lab.judge.price = price
    await lab.serve(110)
    assert await lab.cost_of_watching(await lab.prepare(30, invented=1)) == alert
    assert len(sink.received) == 1
    lab.judge.version = "2"
    assert await lab.cost_of_watching(await lab.prepare(1, invented=1)) == upgrade
    assert lab.stream().state == "changed"


async def test_routine_checks_keep_to_a_tenth_from_the_first(lab, wait):
    lab.judge.price = 13  # twice 30 anchors take 780 calls, and a day's tenth is 200
    for name in (None, "staging"):
        await lab.serve(110, origin={"environment": name})
    wait(3.8 * DAY)
    assert await lab.cost_of_watching() == 0
    wait(0.2 * DAY)
    assert await lab.cost_of_watching() == 60


async def test_a_judge_that_changes_with_the_app_has_its_own_incident(lab, sink, wait):
    await lab.serve(300)
    lab.judge.harshness = 0.5
    await lab.serve(130, missed=0.7)
    assert [each["causes"] for each in sink.received] == [["judge", "retrieval"]]
    await lab.serve(300)
    assert [each.kind for each in lab.still_open()] == ["judge"]
    assert "The judge is not back" in sink.received[1]["text"]
    lab.judge.harshness = 0
    await lab.serve(130)
    told = [(each["event"], each["kind"]) for each in sink.received[1:]]
    assert (told, lab.still_open()) == ([("recovery", "quality"), ("recovery", "judge")], [])


@pytest.mark.parametrize("ordered", [False, True])
async def test_only_a_lasting_worker_of_the_same_version_pays_for_routine(lab, wait, ordered):
    await lab.serve(110)
    wait(DAY + HOUR)
    for lab.judge.version, once in (("2", False), ("2", True), ("1", True)):
        if ordered:  # by a worker that has died since
            with lab.database.writing() as connection:
                watch = Watch.load(connection, KEY)
                watch.check = Check("schedule", "1", due_at=0)
                watch.save(connection, KEY, lab.settings.drift)
        assert (await lab.cost_of_watching(once=once), version(lab)) == (0, "1")
    assert await lab.cost_of_watching() == 100


async def test_another_version_reports_an_alarm_without_taking_over(lab, sink):
    await lab.serve(110)
    finished = await lab.prepare(30, invented=1)
    lab.judge.version = "2"
    assert (await lab.cost_of_watching(finished), version(lab)) == (0, "1")
    assert sink.events == [("alert", "unknown")]


async def test_versions_that_take_turns_are_followed_less_and_less(lab, wait):
    await lab.serve(110)
    paid = []
    for turn in range(16):
        wait(110)
        lab.judge.version = "21"[turn % 2]
        if await lab.cost_of_watching(await lab.prepare(1)):
            paid.append(turn)
    assert paid == [0, 1, 8]
    wait(HOUR)
    await lab.serve(1)
    assert version(lab) == "1"


@pytest.mark.parametrize("worker", [False, True])
async def test_anchors_expire_in_a_project_that_nobody_watches(lab, wait, worker):
    await lab.serve(110)
    for days, texts in ((59, 100), (2, 0)):
        wait(days * DAY)
        if worker:
            await lab.watch(project="renamed")
        with lab.database.writing() as connection:
            privacy.expire(connection, 1e-9)
            assert connection.scalar(select(func.count(turns.c.content))) == texts
            assert bool(watches.summaries(connection)) == bool(texts or not worker)

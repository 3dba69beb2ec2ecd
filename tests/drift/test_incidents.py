"""From stored scores to messages. Every step starts a new watcher, so all of it spans restarts."""

import asyncio
import json
import time
from contextlib import closing

import pytest
from prometheus_client import generate_latest
from sqlalchemy import insert, text

from spanjudge.drift.acceptance import accept
from spanjudge.evaluation.errors import InputError
from spanjudge.store import privacy
from spanjudge.store.schema import spending
from spanjudge.store.spending import day_of
from support.alert_sink import SECRET
from support.drift_lab import GARDEN, Lab


def run_sql(lab, statement):
    with lab.database.writing() as connection:
        result = connection.execute(text(statement))
        return result.all() if result.returns_rows else None


async def test_a_stale_index_is_one_incident_for_both_metrics(lab, sink):
    await lab.serve(60)
    assert (lab.stream().state, lab.stream().lacking) == ("still learning", 40)
    await lab.serve(140, origin={"app_version": "1.0"})
    assert (lab.judge.calls, sink.received) == (200, [])

    await lab.serve(
        130,
        missed=0.8,
        origin={
            "app_version": "1.1",
            "attributes": {"metadata.index": "old", "metadata.email": "a@b.c"},
        },
    )
    (alert,) = sink.received
    assert (alert["causes"], alert["direction"]) == (["retrieval"], "down")
    assert {each["metric"] for each in alert["movements"]} <= {"faithfulness", "context_relevance"}
    assert alert["after"]["high"] < alert["before"]["low"]
    assert {(each["attribute"], each["value"]) for each in alert["goes_with"]} == {
        ("app_version", "1.1"),
        ("index", "old"),
    }
    assert [each["trace_id"] in each["url"] for each in alert["examples"]] == [True] * 3
    assert "order" not in json.dumps(alert)
    assert len(lab.still_open()[0].movements) == 2
    assert b'spanjudge_incident_open{cause="retrieval"' in generate_latest()

    await lab.serve(200)
    assert sink.events == [("alert", "retrieval"), ("recovery", "retrieval")]
    assert b"spanjudge_incident_open{" not in generate_latest()


@pytest.mark.parametrize(
    ("fault", "causes"),
    [
        ({"invented": 0.7}, ["generation"]),
        ({"missed": 0.8, "topics": GARDEN}, ["traffic"]),
        ({"missed": 0.4, "invented": 0.8}, ["retrieval", "generation"]),
    ],
)
async def test_causes(lab, sink, fault, causes):
    await lab.serve(200)
    await lab.serve(130, **fault)
    assert [each["causes"] for each in sink.received] == [causes]


async def test_a_harsh_judge_neither_blames_the_app_nor_hides_its_next_fault(lab, sink):
    await lab.serve(200)
    lab.judge.harshness = 0.4
    await lab.serve(130)
    await lab.serve(200)
    assert sink.events == [("alert", "judge")]
    await lab.serve(130, missed=0.9)
    assert sink.events[1:] == [("alert", "retrieval")]


async def test_the_routine_check_finds_a_changed_judge_and_its_return(lab, sink):
    await lab.serve(150)
    lab.options["drift"] = {"anchor_hours": 1e-9}
    for harshness in (0, 0.3, 0):
        lab.judge.harshness = harshness
        await lab.serve(1)
    assert sink.events == [("alert", "judge"), ("recovery", "judge")]
    calls = lab.judge.calls
    await lab.watch()
    assert lab.judge.calls == calls


async def test_a_moved_alias_is_checked_at_its_first_score(lab, sink):
    await lab.serve(150)
    lab.judge.model, lab.judge.harshness = "judge-b", 0.3
    await lab.serve(1)
    assert sink.events == [("alert", "judge")]
    assert "judge-b" in sink.received[0]["text"]


async def test_a_lenient_judge_fakes_no_recovery(lab, sink):
    await lab.serve(300, invented=0.25)
    await lab.serve(130, invented=0.9)
    lab.judge.leniency = 0.9
    await lab.serve(200, invented=0.9)
    assert sink.events == [("alert", "generation"), ("alert", "judge")]


@pytest.mark.parametrize(("invented", "events"), [(0.1, []), (0.7, [("alert", "generation")])])
async def test_a_new_version_hides_no_release(lab, sink, invented, events):
    await lab.serve(300)
    lab.judge.version, lab.judge.harshness = "2", 0.3
    await lab.serve(200, invented=invented)
    assert sink.events == events
    assert 0.55 < lab.stream().baseline.mean < 0.7


async def test_an_incident_stays_open_across_versions(lab, sink):
    await lab.serve(200)
    await lab.serve(130, invented=0.8)
    lab.judge.version, lab.judge.harshness = "2", 0.2
    await lab.serve(150, invented=0.8)
    assert sink.events == [("alert", "generation")]
    await lab.serve(200)
    assert sink.events[1:] == [("recovery", "generation")]


async def test_the_old_version_s_last_scores_are_not_pooled(lab):
    await lab.serve(150)
    lab.judge.version = "2"
    await lab.serve(10)
    lab.judge.version = "1"
    late = await lab.prepare(10, invented=1)
    lab.judge.version, calls = "2", lab.judge.calls
    lab.record(late)
    await lab.watch()
    assert (lab.stream().recent.n, lab.judge.calls) == (10, calls)


async def test_without_the_judge_s_word_the_cause_is_unknown(lab, sink):
    await lab.serve(150)
    lab.record(await lab.prepare(130, invented=0.9))
    lab.judge.down = True
    await lab.watch()
    assert sink.events == [("alert", "unknown")]


async def test_a_cause_from_few_turns_is_revised_without_a_second_message(lab, sink):
    await lab.serve(150)
    await lab.serve(12, missed=1, invented=1)
    assert sink.received[0]["causes"] == ["retrieval"]
    assert "rests on" in sink.received[0]["text"]
    await lab.serve(120, missed=0.5, invented=1)
    assert lab.still_open()[0].causes == ["retrieval", "generation"]
    assert len(sink.received) == 1


async def test_a_quick_rollback_does_not_blur_the_evidence(lab, sink):
    await lab.serve(150, origin={"app_version": "1"})
    lab.record(await lab.prepare(20, missed=1, origin={"app_version": "2"}))
    await lab.serve(150, origin={"app_version": "1"})
    assert sink.events == [("alert", "retrieval"), ("recovery", "retrieval")]
    assert sink.received[0]["goes_with"][0]["share_after"] > 0.9


async def test_a_lagging_worker_asks_the_judge_again(lab, sink):
    await lab.serve(150, age=3600)
    lab.options["drift"] = {"anchor_hours": 1e-9}
    await lab.watch()
    lab.options["drift"], lab.judge.harshness = {}, 0.6
    await lab.serve(130, age=3000)
    assert sink.events == [("alert", "judge")]


async def test_accepting_makes_the_new_normal(lab, sink):
    await lab.serve(150)
    await lab.serve(150, invented=0.6)
    with lab.database.writing() as connection:
        with pytest.raises(InputError, match="Open now: 1"):
            accept(connection, 7, lab.settings)
        accept(connection, 1, lab.settings)
    await lab.serve(150, invented=0.6)
    assert (lab.still_open(), len(sink.received)) == ([], 1)
    assert lab.stream().baseline.mean < 0.5


async def test_only_today_s_traffic_enters_and_environments_stay_apart(lab, sink):
    await lab.serve(150)
    for other in (
        {"lane": "backfill", "run": "r"},
        {"lane": "flagged"},
        {"run": "retry"},
        {"origin": {"environment": "staging"}},
    ):
        await lab.serve(30, invented=1, **other)
    assert (lab.stream().baseline.n, lab.stream(environment="staging").recent.n) == (150, 30)
    assert sink.received == []


async def test_poor_turns_that_take_longer_to_judge_are_no_fall(lab, sink):
    await lab.serve(150, invented=0.3)
    burst = await lab.prepare(200, invented=0.3)
    for value in (1, 0):
        lab.record([f for f in burst if f.judgement.outcomes["faithfulness"].value == value])
        await lab.watch()
    assert (lab.stream().baseline.n, sink.received) == (350, [])


async def test_stragglers_from_before_a_fall_are_no_recovery(lab, sink):
    await lab.serve(150)
    await lab.serve(130, invented=0.9)
    await lab.serve(150, age=600)
    assert sink.events == [("alert", "generation")]


async def test_refusals_alarm_but_an_outage_is_no_wave_of_them(lab, sink):
    refusal = "I don't know."
    await lab.serve(150)
    lab.judge.down = True
    await lab.serve(20)
    await lab.serve(20, answer=refusal)
    assert sink.events == [("alert", "failing")]
    lab.judge.down = False
    await lab.serve(20)
    await lab.serve(130, answer=refusal)
    assert [(each["event"], each["metric"], each["direction"]) for each in sink.received[1:]] == [
        ("recovery", None, None),
        ("alert", "refusal_rate", "up"),
    ]


async def test_a_floor_needs_no_baseline(lab, sink):
    lab.options["drift"] = {"floors": {"faithfulness": 0.6}, "anchors": 0}
    await lab.serve(40, invented=0.8)
    await lab.serve(30, invented=0.8)
    await lab.serve(120, invented=0)
    floor = [each["event"] for each in sink.received if each["kind"] == "floor"]
    assert floor == ["alert", "recovery"]
    lab.options["drift"] = {"floors": {"faithfullness": 0.6}}
    with pytest.raises(InputError, match="Did you mean 'faithfulness'"):
        await lab.watch()


async def test_stalls_are_told_once_and_end_by_themselves(lab, sink):
    lab.record(await lab.prepare(5), sinks=["phoenix"])
    await lab.watch()
    waiting = await lab.prepare(1)
    lab.options |= {
        "drift": {"stall_minutes": 1e-6, "silence_minutes": 1e-6},
        "budget": {"max_calls": 9},
    }
    with lab.database.writing() as connection:
        connection.execute(
            insert(spending).values(scope=day_of(time.time()), since=time.time(), calls=9)
        )
    await lab.watch()
    await lab.watch()
    kinds = ["backlog", "budget", "delivery", "stopped"]
    assert sorted(sink.events) == [("alert", kind) for kind in kinds]
    lab.options |= {"drift": {}, "budget": {}}
    lab.record(waiting)
    await lab.watch()
    assert sorted(sink.events[4:]) == [("recovery", kind) for kind in kinds]


async def test_messages_outlast_an_outage_in_order_and_the_address_stays_secret(lab, sink, caplog):
    sink.status = 503
    lab.judge.down = True
    await lab.serve(20)
    lab.judge.down = False
    await lab.serve(20)
    assert {each["event"] for each in sink.refused} == {"alert"}
    assert "503" in caplog.text
    assert SECRET not in caplog.text + str(run_sql(lab, "SELECT * FROM notices"))
    sink.status = 200
    run_sql(lab, "UPDATE notices SET due_at = 0")
    await lab.watch()
    assert sink.events == [("alert", "failing"), ("recovery", "failing")]
    assert sink.received[0]["id"] == sink.refused[0]["id"]


async def test_labels_stay_text_and_questions_need_consent(lab, sink):
    lab.options["alerts"] |= {"include_text": True}
    await lab.serve(150)
    await lab.serve(130, invented=0.9, tags=["<!channel> @here\n[x](http://evil.example)"])
    message = sink.received[0]["text"]
    assert "channel" in message
    assert "Question: What about" in message
    assert not any(mark in message for mark in ("<", "@", "\n[", "](", "http://evil"))


async def test_anchors_outlast_retention_but_not_erasure(lab):
    await lab.serve(30, origin={"user": "ann"})
    await lab.serve(120)
    with lab.database.writing() as connection:
        assert privacy.expire(connection, 1e-9) == 50
    privacy.erase(lab.database, user="ann")
    assert run_sql(lab, "SELECT count(*) FROM turns WHERE content IS NOT NULL") == [(70,)]
    for table in ("anchors", "observations", "watches"):
        assert "order" not in str(run_sql(lab, f"SELECT * FROM {table}"))
    await lab.serve(40)
    assert run_sql(lab, "SELECT count(*) FROM anchors") == [(100,)]


async def test_racing_workers_count_each_score_once(sink, postgres):
    lab = Lab(sink.url, database_url=postgres.new_database())
    with closing(lab.database):
        for count, invented in ((150, 0.1), (130, 0.9)):
            finished = await lab.prepare(count, invented=invented)
            recording = (asyncio.to_thread(lab.record, finished[n::4]) for n in range(4))
            await asyncio.gather(*recording, *map(lab.watch, "abc"))
            await asyncio.gather(*map(lab.watch, "abc"))
        assert run_sql(lab, "SELECT count(DISTINCT place), max(place) FROM observations") == [
            (280, 279)
        ]
        with lab.database.writing() as connection:
            assert privacy.expire(connection, 1e-9) == 180
    assert sink.events == [("alert", "generation")]

"""Sampling, feedback, retention and erasure."""

import time

import pytest

from support.folder import NO_PHOENIX, PROBE, Folder, eventually
from support.rag_traces import rag_trace, send, thumb


def test_sampling_is_by_trace_and_filters_apply(folder, tmp_path):
    rule = """[sampling.probe]
    rate = 0.5
    environments = ["production"]
    attributes = { tier = "paid" }"""
    chosen = {"deployment.environment.name": "production", "tier": "paid"}
    traces = [rag_trace(f"{n}?", attributes=chosen) for n in range(200)]
    traces += [
        rag_trace("staging?", attributes=chosen | {"deployment.environment.name": "staging"})
    ]
    traces += [rag_trace("free?", attributes=chosen | {"tier": "free"}) for _ in range(20)]
    with Folder(tmp_path / "other") as other:
        for each in (folder, other):
            each.configure(PROBE, NO_PHOENIX, rule)
            worker = each.worker("--listen", "0")
            send(worker.url, "default", *traces)
            worker.stop()
            each.run("worker", "--once")
        assert sorted(other.judged()) == sorted(folder.judged())
    assert 60 < len(folder.judged()) < 140
    assert not {"staging?", "free?"} & set(folder.judged())
    assert folder.status()["not_sampled"] == {"probe": len(traces) - len(folder.judged())}


def test_a_thumbs_down_is_scored_but_stays_out_of_the_rates(folder, phoenix, project):
    folder.configure(PROBE, "[sampling.probe]\nrate = 0")
    folder.worker()
    liked, disliked, early = rag_trace("liked?"), rag_trace("disliked?"), rag_trace("early?")
    phoenix.store(project, liked, disliked, thumb(early, False))
    eventually(lambda: folder.count("turns") == 2)
    comment = {"spanjudge.feedback.comment": "Wrong price"}
    phoenix.store(project, early, thumb(liked, True), thumb(disliked, False, **comment))
    folder.settled(results=4)

    assert sorted(folder.judged()) == ["disliked?", "early?"]
    assert phoenix.scores(project, disliked) == {
        "faithfulness.probe.flagged": 0.75,
        "context_relevance.probe.flagged": 0.9,
        "cause.probe.flagged": None,
    }
    (note,) = phoenix.trace_annotations(project, disliked)
    assert (note["name"], note["annotator_kind"]) == ("user_feedback", "HUMAN")
    assert note["result"] == {"label": "thumbs_down", "score": 0, "explanation": "Wrong price"}
    status = folder.status()
    assert (status["seen"], status["flagged"], status["metrics"]) == (3, 2, [])


def private_trace(secret, user):
    documents = [f"Refund notes of {secret}"]
    return rag_trace(f"{secret}?", f"It is {secret}.", documents, attributes={"user.id": user})


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.path.glob(".spanjudge/spanjudge.db*"))


def test_erasing_leaves_no_byte_and_a_backfill_does_not_bring_it_back(folder, phoenix, project):
    worker = folder.worker()
    traces = [private_trace(f"secret-{name}", f"user-{name}") for name in "abc"]
    comment = {"spanjudge.feedback.comment": "secret-a again", "user.id": "user-a"}
    phoenix.store(project, *traces, thumb(traces[0], True, **comment))
    folder.settled(results=6)
    assert b"secret-a" in stored_bytes(folder)

    assert folder.json("erase", "--user", "user-a") == [{"erased_traces": 1}]
    assert folder.json("erase", "--trace", traces[1].trace_id.upper()) == [{"erased_traces": 1}]
    for _ in range(2):
        left = stored_bytes(folder)
        assert [text in left for text in (b"secret-a", b"user-a", b"secret-b")] == [False] * 3
        assert b"secret-c" in left
        worker.stop()
        folder.run("worker", "--once", "--since", "all")
    assert folder.status()["scored"] == 6


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_text_expires_while_scores_and_kept_turns_stay(folder, request, kind):
    if kind == "postgres":
        folder.env["SPANJUDGE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    folder.configure(PROBE, NO_PHOENIX)
    worker = folder.worker("--listen", "0")
    kept, expiring = private_trace("kept", "a"), private_trace("expiring\x00", "b")
    send(worker.url, "default", kept, expiring)
    folder.settled(results=4)
    folder.run("keep", kept.trace_id)
    worker.stop()

    folder.configure("retention_days = 0.000001", PROBE, NO_PHOENIX)
    folder.worker()
    eventually(lambda: folder.count("turns WHERE content IS NULL") == 1)
    assert folder.query("SELECT trace_id FROM turns WHERE content IS NOT NULL") == [
        (kept.trace_id,)
    ]
    assert folder.count("results WHERE text IS NULL AND value IS NOT NULL") == 2
    assert folder.status()["scored"] == 4


def test_a_full_sample_takes_in_the_turns_that_were_flagged_before(folder, phoenix, project):
    folder.configure(PROBE, "[sampling.probe]\nrate = 0")
    liked, disliked = rag_trace(age=60), rag_trace(age=60)
    phoenix.store(project, liked, disliked)
    folder.run("worker", "--once", "--since", "1h")
    phoenix.store(project, thumb(disliked, False))
    folder.run("worker", "--once")
    assert folder.status()["flagged"] == 1

    folder.configure(PROBE)
    folder.run("worker", "--once", "--since", "1h")
    assert (folder.status()["flagged"], folder.status()["scored"]) == (0, 4)
    assert phoenix.scores(project, disliked)["faithfulness.probe"] == 0.75


def test_damage_lowers_coverage_and_another_name_for_the_user_is_erased_too(folder):
    folder.configure(PROBE, NO_PHOENIX)
    url = folder.worker("--listen", "0").url
    hidden = [rag_trace(answer="__REDACTED__") for _ in range(3)]
    known = rag_trace("secret?", attributes={"enduser.id": "eve"})
    send(url, "default", known, *hidden, rag_trace().root)
    folder.settled(results=2)
    assert {each["coverage"] for each in folder.status()["metrics"]} == {0.25}

    assert folder.json("erase", "--user", "eve") == [{"erased_traces": 1}]
    send(url, "default", thumb(known, True, **{"spanjudge.feedback.comment": "secret"}))
    assert b"secret" not in stored_bytes(folder)


def test_workers_with_different_evaluators_each_get_every_turn(folder):
    folder.configure(PROBE, NO_PHOENIX)
    url = folder.worker("--listen", "0").url
    folder.worker("-e", "support.probes:instant")
    for _ in range(12):
        send(url, "default", rag_trace())
        time.sleep(0.07)
    folder.settled(results=12 * (2 + 3))

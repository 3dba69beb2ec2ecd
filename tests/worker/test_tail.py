"""Following a real Phoenix."""

import json
import secrets
from types import SimpleNamespace

import psycopg
import pytest

from spanjudge.processes import free_port
from support.folder import PROBE, eventually
from support.phoenix import real_phoenix
from support.rag_traces import rag_trace, span

SCORES = {"faithfulness.probe": 0.75, "context_relevance.probe": 0.9, "cause.probe": None}
QUICK = "[worker]\nsettle_seconds = 0.2\nroot_wait_seconds = 1"


def test_a_new_worker_starts_at_the_present_and_a_restart_resumes(folder, phoenix, project):
    old, under_way, later = rag_trace("old?", age=60), rag_trace("under way?"), rag_trace("later?")
    phoenix.store(project, old, under_way.retriever, under_way.model)
    folder.run("worker", "--once")
    assert folder.judged() == []

    a_day_late = rag_trace("late?", age=86_400)
    phoenix.store(project, under_way.root, later, a_day_late)
    folder.run("worker", "--once")
    assert sorted(folder.judged()) == ["late?", "later?", "under way?"]
    assert phoenix.scores(project, old) == {}
    assert phoenix.scores(project, under_way) == phoenix.scores(project, later) == SCORES


def test_spans_that_come_late_complete_a_trace_and_it_counts_once(folder, phoenix, project):
    folder.configure(PROBE, QUICK)
    folder.worker()
    root_first, root_last = rag_trace("root first?"), rag_trace("root last?")
    phoenix.store(project, root_first.root, root_last.retriever, root_last.model)
    folder.settled(results=2)
    assert folder.status()["skipped"] == {"no_retrieval": 1}

    phoenix.store(project, root_first.retriever, root_first.model, root_last.root)
    folder.settled(results=4)
    assert sorted(folder.judged()) == ["root first?", "root last?"]
    status = folder.status()
    assert (status["seen"], status["turns"], status["skipped"]) == (2, 2, {})


def test_a_service_called_by_another_is_judged_without_waiting_for_a_root(folder, phoenix, project):
    folder.configure(PROBE, "[worker]\nroot_wait_seconds = 3600")
    folder.worker()
    served, unfinished = rag_trace("served?"), rag_trace("unfinished?")
    start, end = served.root.start_time_unix_nano / 1e9, served.root.end_time_unix_nano / 1e9
    http = span(served.root.trace_id, b"upstream", "POST", start, end, {"http.route": "/ask"})
    served.root.parent_span_id = http.span_id
    phoenix.store(project, unfinished.retriever, unfinished.model, served, http)
    folder.settled(results=2)
    assert folder.judged() == ["served?"]
    assert folder.status()["incomplete"] == 1


def test_row_ids_that_phoenix_reuses_after_a_deletion_are_read(folder, phoenix, project):
    phoenix.store(project, rag_trace("before the worker?", age=86_400))
    folder.run("worker", "--once")
    kept, deleted = rag_trace("kept?"), [rag_trace("deleted?"), rag_trace("deleted too?")]
    phoenix.store(project, kept)
    phoenix.store(project, *deleted)
    folder.run("worker", "--once")
    freed = {row["id"] for row in phoenix.spans(project, [each.span_id for each in deleted])}
    for trace in deleted:
        phoenix.call("DELETE", f"/v1/traces/{trace.trace_id}")

    reusing = rag_trace("reusing?")
    phoenix.store(project, reusing)
    assert phoenix.spans(project, [reusing.span_id])[0]["id"] in freed
    folder.run("worker", "--once")
    folder.run("worker", "--once")
    assert phoenix.scores(project, reusing) == SCORES
    assert sorted(folder.judged()) == ["deleted too?", "deleted?", "kept?", "reusing?"]


def test_several_projects_whatever_their_names(folder, phoenix, project):
    odd = f"团队 a/b?{project}"
    folder.worker("--project", project, "--project", odd)
    first, second = rag_trace(), rag_trace()
    phoenix.store(project, first)
    phoenix.store(odd, second)
    phoenix.store(f"{project}-not-followed", rag_trace())
    folder.settled(results=4)
    assert phoenix.scores(project, first) == phoenix.scores(odd, second) == SCORES


def test_a_worker_that_starts_while_phoenix_is_down_says_so_and_misses_nothing(
    folder, phoenix, project
):
    phoenix.store(project, rag_trace("before?", age=60))
    folder.env["PHOENIX_COLLECTOR_ENDPOINT"] = url = f"http://127.0.0.1:{free_port()}"
    assert f"Cannot reach Phoenix at {url}" in folder.run("worker", "--once", status=3).stderr

    phoenix.store(project, rag_trace("meanwhile?"))
    folder.env["PHOENIX_COLLECTOR_ENDPOINT"] = phoenix.url
    folder.run("worker", "--once")
    assert folder.judged() == ["meanwhile?"]


def test_a_single_pass_reads_a_span_once_whatever_lies_between(folder, phoenix, project):
    folder.run("worker", "--once")
    phoenix.store(f"{project}-other", rag_trace())
    phoenix.store(project, rag_trace())
    folder.run("worker", "--once")
    folder.run("worker", "--once", "-e", "support.probes:instant")
    assert folder.count("jobs") == 1
    [(state,)] = folder.query("SELECT state FROM cursors WHERE source = 'phoenix'")
    assert json.loads(state)["head"]["span_id"]


def test_a_draft_that_was_taken_for_the_answer_loses_its_score(folder, phoenix, project):
    folder.configure(PROBE, QUICK)
    folder.worker()
    trace, draft = rag_trace(), rag_trace(answer="A draft.", age=0.05).model
    draft.trace_id, draft.parent_span_id = trace.root.trace_id, trace.root.span_id
    draft.start_time_unix_nano = trace.retriever.end_time_unix_nano + 1000
    draft.end_time_unix_nano = draft.start_time_unix_nano + 1000
    on_draft = SimpleNamespace(span_id=draft.span_id.hex())
    phoenix.store(project, trace.retriever, draft)
    folder.settled(results=2)
    assert phoenix.scores(project, on_draft) == SCORES

    phoenix.store(project, trace.model, trace.root)
    eventually(lambda: phoenix.scores(project, trace))
    folder.settled(results=2)
    assert phoenix.scores(project, trace) == SCORES
    assert set(phoenix.scores(project, on_draft).values()) == {None}


@pytest.fixture
def guarded_phoenix(postgres, tmp_path):
    """Phoenix as production runs it: on PostgreSQL, behind a key."""
    key, database = f"k1{secrets.token_hex(16)}", postgres.new_database()
    with real_phoenix(
        tmp_path / "server",
        key=key,
        PHOENIX_SQL_DATABASE_URL=database,
        PHOENIX_ENABLE_AUTH="true",
        PHOENIX_SECRET=f"s1{secrets.token_hex(16)}",
        PHOENIX_ADMIN_SECRET=key,
    ) as server:
        yield server, key, database


def test_a_key_is_needed_and_rows_that_commit_out_of_order_are_read(folder, guarded_phoenix):
    phoenix, key, database = guarded_phoenix
    folder.configure(PROBE)
    folder.env |= {"PHOENIX_COLLECTOR_ENDPOINT": phoenix.url, "PHOENIX_API_KEY": "wrong-key"}
    refused = folder.run("worker", "--once", status=3).stderr
    assert "Check PHOENIX_API_KEY" in refused
    assert "wrong-key" not in refused

    folder.env["PHOENIX_API_KEY"] = key
    worker = folder.worker()
    slow, quick = rag_trace("slow?", age=-10), rag_trace("quick?", age=-10)
    phoenix.store("default", rag_trace("first?"))
    phoenix.store("elsewhere", slow)
    with psycopg.connect(database) as open_transaction:
        # As another Phoenix replica would: take the next row ids, and commit only later.
        (row,) = open_transaction.execute(
            "UPDATE traces SET project_rowid = (SELECT id FROM projects WHERE name = 'default') "
            "WHERE trace_id = %s RETURNING id",
            [slow.trace_id],
        ).fetchone()
        open_transaction.execute("DELETE FROM span_costs WHERE trace_rowid = %s", [row])
        open_transaction.execute("UPDATE spans SET id = DEFAULT WHERE trace_rowid = %s", [row])
        phoenix.store("default", quick)
        eventually(lambda: "quick?" in folder.judged())
    folder.settled(results=6)
    assert phoenix.scores("default", slow) == SCORES
    assert key not in worker.log.read_text()

"""`score` and `extract`."""

import json
import signal
import subprocess

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.fake_judge import FakeJudge
from support.folder import COMMAND, PROBE, eventually
from support.rag_traces import DOCUMENTS, encode, rag_trace


def write_turns(folder, count=1, **fields):
    turn = {"contexts": DOCUMENTS, "answer": "Refunds are accepted within 30 days."} | fields
    rows = [{"id": f"t{n}", "question": f"Is {n} refunded?"} | turn for n in range(count)]
    folder.write("turns.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


def test_the_local_judge_needs_no_settings_and_leaves_no_state(folder):
    write_turns(folder, question="How long do I have to ask for a refund?")
    rows = {row["metric"]: row for row in folder.json("score", "turns.jsonl")}
    assert {(r["id"], r["evaluator"], r["status"], r["passed"]) for r in rows.values()} == {
        ("t0", "local", "scored", True)
    }
    assert rows["faithfulness"]["risk"] < 0.5
    shipping, refunds = rows["context_relevance"]["context_scores"]
    assert shipping < 0.5 < refunds == rows["context_relevance"]["value"]
    assert [file.name for file in folder.path.iterdir()] == ["turns.jsonl"]


def test_spans_are_extracted_and_scored_with_skips_counted(folder):
    folder.configure(PROBE)
    whole, bare = rag_trace(), rag_trace()
    request = ExportTraceServiceRequest.FromString(encode("default", [whole, bare.root]))
    folder.write("spans.json", MessageToJson(request))
    found = {line["trace_id"]: line for line in folder.json("extract", "spans.json")}
    assert found[whole.trace_id]["contexts"] == list(DOCUMENTS)
    assert "retriev" in found[bare.trace_id]["skipped"]
    assert "What is the refund window?" in folder.run("extract", "spans.json").stdout

    rows = folder.json("score", "spans.json")
    assert {(row["id"], row["status"]) for row in rows} == {
        (whole.trace_id, "scored"),
        (bare.trace_id, "skipped"),
    }


def test_a_bad_row_is_reported_and_text_stays_text(folder):
    folder.configure(PROBE, "value = 0.25")
    write_turns(folder, answer="[bold]x[/] \x1b[2J :smile:")
    with (folder.path / "turns.jsonl").open("a") as file:
        file.write("{broken\n")
    done = folder.run("score", "turns.jsonl")
    assert "turns.jsonl, line 2" in done.stderr
    assert "[bold]x[/] [2J :smile:" in done.stdout
    assert " 50% " in done.stdout


def test_a_remote_judge_is_estimated_capped_and_cached(folder):
    write_turns(folder, 3)
    command = ("score", "turns.jsonl", "-e", "llm:fake")
    with FakeJudge() as judge:
        folder.env["OPENAI_BASE_URL"] = judge.url
        assert folder.json(*command, "--dry-run")[0]["calls"] == 3
        assert "Nothing was spent" in folder.run(*command, "--max-calls", "2", status=2).stderr
        assert judge.requests == []

        first = folder.json(*command)
        assert [row["id"] for row in first] == ["t0"] * 3 + ["t1"] * 3 + ["t2"] * 3
        assert folder.json(*command) == first
        assert len(judge.requests) == 3

        judge.fault("401")
        failed = folder.json(*command, "--no-cache", status=3)
        assert {(row["status"], row["value"]) for row in failed} == {("failed", None)}


def test_a_closed_pipe_is_no_failed_check(folder):
    with subprocess.Popen([*COMMAND, "status"], cwd=folder.path, stdout=subprocess.PIPE) as status:
        status.stdout.close()
    assert status.returncode == 141


def test_ctrl_c_keeps_what_was_done(folder):
    folder.configure(PROBE, "seconds = 0.3")
    write_turns(folder, 2000)
    running = folder.start("score", "turns.jsonl", "--json")
    eventually(lambda: len(folder.judged()) > 20)
    running.process.send_signal(signal.SIGINT)
    assert running.process.wait(20) == 130
    rows = [json.loads(line) for line in running.log.read_text().splitlines() if line[:1] == "{"]
    assert 0 < len(rows) < 4000


@pytest.mark.parametrize(
    ("settings", "file", "message"),
    [
        ("", "absent.csv", "absent.csv"),
        ("evaluaters = []", "turns.jsonl", "Did you mean 'evaluators'"),
        ("[budget]\nmax_call = 1", "turns.jsonl", "Did you mean 'max_calls'"),
        ("[budget]\nmax_calls = 'many'", "turns.jsonl", "spanjudge.toml: budget.max_calls"),
        ("[phoenix]\napi_key = 'k'", "turns.jsonl", "Set PHOENIX_API_KEY"),
        ("[phoenix]\nurl = 'localhost:6006'", "turns.jsonl", "with its scheme"),
        ("projects = [", "turns.jsonl", "spanjudge.toml"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(folder, settings, file, message):
    folder.configure(settings)
    write_turns(folder)
    done = folder.run("score", file, "--json", status=2)
    assert message in done.stderr
    assert done.stdout == ""

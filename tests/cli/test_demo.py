"""The demo, with its real model, Phoenix and worker."""

import ipaddress
import json
import signal
import socket

import psutil
import pytest

from support.fake_judge import FakeJudge, Text
from support.folder import eventually
from support.phoenix import Server


def test_the_demo_scores_a_users_files_on_loopback_and_leaves_nothing_running(folder):
    folder.write("notes.md", "# Hours\n\nThe museum opens at 9 and closes at 5.\n\nEntry is free.")
    folder.write("questions.txt", 'When does the museum open?\n\nIs entry "free" OR NOT?\n')
    folder.configure("this is not even TOML")
    with FakeJudge() as production, socket.create_server(("127.0.0.1", 0)) as taken:
        names = ("PHOENIX_COLLECTOR_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT", "OPENAI_BASE_URL")
        folder.env |= dict.fromkeys(names, production.url) | {"SPANJUDGE_DATABASE_URL": "wrong"}
        files = ("--corpus", "notes.md", "--questions", "questions.txt")
        demo = folder.start("demo", *files, "--port", taken.getsockname()[1], "--json")
        eventually(lambda: "Phoenix is at" in demo.log.read_text(), 600)
        family = psutil.Process(demo.process.pid).children(recursive=True)
        listening = [
            ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:"))
            for process in family
            for each in process.net_connections()
            if each.status == psutil.CONN_LISTEN
        ]
        assert demo.process.wait(300) == 0, demo.log.read_text()
        assert production.requests == []
    assert [each.is_loopback for each in listening] == [True, True], "HTTP and gRPC"
    assert psutil.wait_procs(family, timeout=5)[1] == []
    rows = [json.loads(line) for line in demo.log.read_text().splitlines() if line[:1] == "{"]
    assert len(rows) == 6
    assert all(row["passed"] for row in rows if row["metric"] == "context_relevance")

    server = folder.start("phoenix", "--port", "0", "--json")
    eventually(lambda: server.log.read_text().endswith("}\n"), 120)
    phoenix = Server(json.loads(server.log.read_text().splitlines()[-1])["url"])
    roots = phoenix.call("GET", "/v1/projects/spanjudge-demo/spans?parent_id=null")["data"]
    assert {root["context"]["trace_id"] for root in roots} == {row["id"] for row in rows}
    children = psutil.Process(server.process.pid).children()
    server.kill()
    eventually(lambda: not any(map(_is_running, children)))


def _is_running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_the_demo_asks_a_named_endpoint_and_stops_everything_on_ctrl_c(folder):
    with FakeJudge(latency=0.5) as endpoint:
        endpoint.respond = lambda request: Text("The Commuter plan costs 19 euros a month.")
        demo = folder.start("demo", "--port", "0", "--base-url", endpoint.url, "--model", "theirs")
        eventually(lambda: "faithfulness" in demo.log.read_text(), 300)
        family = psutil.Process(demo.process.pid).children(recursive=True)
        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait(60) == 130
    assert "The Commuter plan costs 19 euros" in endpoint.requests[0].prompt
    assert len(family) >= 2
    assert not any(map(_is_running, family))
    assert "Traceback" not in demo.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--corpus", "."], "--corpus needs --questions"),
        (["--corpus", "table.csv"], "holds no question"),
        (["--questions", "absent.txt"], "absent.txt"),
        (["--base-url", "http://127.0.0.1:1"], "--base-url needs --model"),
    ],
)
def test_bad_files_are_refused_before_anything_starts(folder, arguments, message):
    folder.write("table.csv", "title,text\nHours,We open at 9.\n")
    assert message in folder.run("demo", *arguments, status=2).stderr
    assert not (folder.path / ".spanjudge").exists()

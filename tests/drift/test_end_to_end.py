"""Real worker processes, from OTLP to the webhook."""

import json
import os
import random
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from support.alert_sink import SECRET
from support.drift_lab import shop_turn
from support.fake_judge import FakeJudge, fill
from support.folder import NO_PHOENIX, eventually
from support.rag_traces import rag_trace, send

RULES = Path(__file__).parents[2] / "deploy" / "prometheus"
QUICK = "[worker]\nsettle_seconds = 0.1\ntakeover_seconds = 3"


@pytest.fixture
def judge(folder, sink):
    with FakeJudge() as judge:
        folder.env |= {"OPENAI_BASE_URL": judge.url, "SPANJUDGE_WEBHOOK_URL": sink.url}
        folder.configure(
            'evaluators = ["llm:fake"]\nmetrics = ["faithfulness"]',
            NO_PHOENIX,
            QUICK,
            "[drift]\nanchors = 30",
        )
        judge.harsh = False

        def respond(request):
            if not judge.harsh and "is invented" not in request.prompt:
                return None
            return json.loads(
                json.dumps(fill(request.schema)).replace('"supported"', '"unsupported"')
            )

        judge.respond = respond
        yield judge


def serve(folder, worker, count, version="1.0", **quality):
    before = folder.count("jobs")
    rng = random.Random(before)
    turns = (shop_turn(rng, missed=0, **quality) for _ in range(count))
    attributes = {"service.version": version}
    send(worker.url, "default", *(rag_trace(q, a, d, attributes=attributes) for q, d, a in turns))
    eventually(lambda: folder.count("observations WHERE place IS NOT NULL") == before + count)


def test_a_judge_that_turns_harsh_behind_its_name(folder, judge, sink):
    worker = folder.worker("--listen", "0")
    serve(folder, worker, 110)
    judge.harsh = True
    serve(folder, worker, 20)
    eventually(lambda: sink.received)
    assert [(each["kind"], each["causes"]) for each in sink.received] == [("judge", ["judge"])]
    status = folder.status()
    assert [alert["cause"] for alert in status["alerts"]] == ["judge"]
    assert status["calls_today"] == len(judge.requests) == 130 + 30

    with urllib.request.urlopen(f"{worker.url}/metrics") as reply:
        exported = reply.read().decode()
    for name in set(re.findall(r"spanjudge_\w+", (RULES / "alerts.yml").read_text())):
        assert f"# TYPE {name} " in exported
    assert re.search(r'spanjudge_incident_open\{.*kind="judge".*\} 1', exported)


def test_a_bad_release_across_a_killed_worker(folder, judge, sink):
    worker = folder.worker("--listen", "0")
    serve(folder, worker, 110)
    serve(folder, worker, 30, "1.1", invented=1)
    eventually(lambda: sink.received and not folder.count("notices"))
    worker.kill()
    shown = folder.run("drift", "--html", "report.html").stdout
    assert re.search(r"Cause +generation", shown)
    assert "app_version 1.1" in shown
    assert (folder.path / "report.html").read_text().count("<svg") == 2

    worker = folder.worker("--listen", "0")
    serve(folder, worker, 10, "1.1", invented=1)
    serve(folder, worker, 70)
    eventually(lambda: len(sink.received) > 1)
    assert sink.events == [("alert", "generation"), ("recovery", "generation")]
    for path in folder.path.rglob("*"):
        assert not path.is_file() or SECRET.encode() not in path.read_bytes()


def test_prometheus_rules():
    if not (promtool := shutil.which("promtool")):
        assert not os.environ.get("CI"), "CI must install promtool"
        pytest.skip("promtool is not installed")
    for arguments in ("check config --syntax-only prometheus.yml", "test rules alerts.test.yml"):
        subprocess.run([promtool, *arguments.split()], cwd=RULES, check=True)

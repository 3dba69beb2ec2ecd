"""The worker's own OTLP port, and delivery of what came through it."""

import gzip
import json
import urllib.error
import urllib.request

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.folder import NO_PHOENIX, PROBE, eventually
from support.rag_traces import encode, post, rag_trace, send


def refusal(url, body, **headers):
    with pytest.raises(urllib.error.HTTPError) as caught:
        post(url, body, **headers)
    return caught.value


def test_what_was_acknowledged_survives_a_kill(folder):
    folder.configure(PROBE, NO_PHOENIX)
    worker = folder.worker("--listen", "0")
    as_json = MessageToJson(ExportTraceServiceRequest.FromString(encode("b", [rag_trace("json?")])))
    zipped = gzip.compress(encode("a", [rag_trace("gzip?")]))
    assert post(worker.url, zipped, **{"Content-Encoding": "gzip"}) == 200
    assert post(worker.url, as_json.encode(), **{"Content-Type": "application/json"}) == 200
    worker.kill()
    assert folder.judged() == []

    folder.run("worker", "--once")
    assert sorted(folder.judged()) == ["gzip?", "json?"]
    assert [(each["project"], each["scored"]) for each in folder.json("status")] == [
        ("a", 2),
        ("b", 2),
    ]


def test_bad_requests_are_refused_and_the_worker_goes_on(folder):
    folder.configure(PROBE, NO_PHOENIX)
    folder.env["SPANJUDGE_TOKEN"] = "the-token"
    url = folder.worker("--listen", "0").url
    key = {"Authorization": "Bearer the-token"}
    good = encode("default", [rag_trace()])
    assert refusal(url, good).code == 401
    assert refusal(url, good, Authorization="Bearer other").code == 401
    assert refusal(url, b"\xff\xff not protobuf", **key).code == 400
    assert refusal(url, good, **key, **{"Content-Type": "text/plain"}).code == 415
    assert refusal(url, good, **key, **{"Content-Encoding": "gzip"}).code == 400
    bomb = gzip.compress(bytes(200 * 2**20), 1)
    assert refusal(url, bomb, **key, **{"Content-Encoding": "gzip"}).code == 413
    assert refusal(url, b"", **key, **{"Content-Length": str(2**30)}).code == 413

    assert post(url, good, **key) == 200
    folder.settled(results=2)
    assert all(json.load(urllib.request.urlopen(f"{url}/healthz")).values())
    metrics = urllib.request.urlopen(urllib.request.Request(f"{url}/metrics", headers=key)).read()
    assert b'spanjudge_spans_total{source="otlp"} 3.0' in metrics
    assert b'spanjudge_refused_requests_total{status="401"} 2.0' in metrics


def test_a_full_worker_asks_for_patience(folder):
    folder.configure(PROBE, "seconds = 60", NO_PHOENIX, "[worker]\nmax_backlog = 3")
    url = folder.worker("--listen", "0").url
    send(url, "default", *(rag_trace() for _ in range(3)))
    full = refusal(url, encode("default", [rag_trace()]))
    assert (full.code, full.headers["Retry-After"]) == (429, "2")


def test_a_turn_from_two_sources_is_judged_once(folder, phoenix, project):
    worker = folder.worker("--listen", "0")
    trace = rag_trace()
    send(worker.url, project, trace)
    eventually(lambda: folder.count("deliveries WHERE missing_since IS NOT NULL"))
    phoenix.store(project, trace)
    phoenix.store(project, rag_trace("after?"))
    folder.settled(results=4)
    assert folder.judged() == ["What is the refund window?", "after?"]
    assert phoenix.scores(project, trace)["faithfulness.probe"] == 0.75


def test_a_span_that_phoenix_lacks_does_not_cost_its_batch(folder, phoenix, project):
    folder.configure(PROBE, "[phoenix]\ntail = false", "[worker]\nmissing_span_seconds = 0")
    traces = [rag_trace() for _ in range(8)]
    lost = traces.pop(5)
    phoenix.store(project, *traces)
    worker = folder.worker("--listen", "0")
    send(worker.url, project, *traces[:5], lost, *traces[5:])
    eventually(lambda: folder.count("results") == 16 and folder.count("deliveries") == 1)
    eventually(lambda: folder.count("deliveries WHERE due_at IS NULL"))
    assert len(phoenix.annotations(project, *traces)) == 21
    status = folder.status()
    assert (status["undelivered"], status["undeliverable"]) == (0, 1)
    worker.stop()

    phoenix.store(project, lost)
    folder.run("worker", "--once", "--retry")
    assert len(phoenix.annotations(project, lost)) == 3
    assert len(folder.judged()) == 8

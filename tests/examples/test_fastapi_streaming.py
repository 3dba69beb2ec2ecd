"""The example under a real uvicorn, with a model server that streams on cue."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from support.otlp_sink import OtlpSink

EXAMPLES = Path(__file__).parents[2] / "examples"


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        stalls = b"Stall" in self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.event({"choices": [{"index": 0, "delta": {"content": "Three "}}]})
        if stalls:
            # Until the app hangs up.
            self.rfile.read(1)
            return
        self.event({"choices": [{"index": 0, "delta": {"content": "years."}}]})
        self.event({"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 2}})
        self.wfile.write(b"data: [DONE]\n\n")

    def event(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def running():
    with (
        OtlpSink() as sink,
        ThreadingHTTPServer(("127.0.0.1", 0), Model) as model,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        threading.Thread(target=model.serve_forever, args=[0.01], daemon=True).start()
        options = ["--fd", str(listener.fileno()), "--log-level", "warning"]
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "fastapi_streaming:app", *options],
            env={
                "PATH": os.environ["PATH"],
                "PYTHONPATH": str(EXAMPLES),
                "PHOENIX_COLLECTOR_ENDPOINT": sink.url,
                "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}",
                "OPENAI_API_KEY": "none",
            },
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield client, sink
        server.terminate()
        _, errors = server.communicate(timeout=30)
        model.shutdown()
    assert errors == ""


@pytest.fixture
def app(running):
    running[1].spans.clear()
    return running


def test_a_streamed_answer_is_one_trace_that_can_be_rated(app):
    client, sink = app
    reply = client.post("/ask", json={"question": "How long is the warranty?", "session_id": "s"})
    assert reply.text == "Three years."
    trace_id = reply.headers["x-trace-id"]
    assert client.post("/feedback", json={"trace_id": trace_id, "positive": True}).is_success
    sink.wait_for(4)

    root, found, call = sink.one("CHAIN"), sink.one("RETRIEVER"), sink.one("LLM")
    assert (root.trace_id, root.status) == (trace_id, "OK")
    assert found.parent_id == call.parent_id == root.span_id
    assert root.end >= call.end
    assert root.attributes["input.value"] == "How long is the warranty?"
    assert root.attributes["output.value"] == call.attributes["output.value"] == "Three years."
    assert (call.attributes["session.id"], call.attributes["llm.token_count.total"]) == ("s", 32)
    assert "three years" in found.documents()[0]
    assert sink.one("feedback").attributes["spanjudge.feedback.trace_id"] == trace_id


def test_a_client_that_leaves_marks_the_answer_abandoned(app):
    client, sink = app
    with client.stream("POST", "/ask", json={"question": "Stall"}) as reply:
        assert next(reply.iter_text()) == "Three "
    sink.wait_for(3)
    for span in sink.one("CHAIN"), sink.one("LLM"):
        assert span.attributes["spanjudge.abandoned"] is True
        assert span.attributes["output.value"] == "Three "


def test_the_decorator_leaves_validation_in_place(app):
    assert app[0].post("/ask", json={}).json()["detail"][0]["loc"] == ["body", "question"]

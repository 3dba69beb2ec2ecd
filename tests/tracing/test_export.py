"""What reaches a backend through outages, refusals and overload."""

import threading
import time
from dataclasses import dataclass
from email.utils import formatdate

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanjudge.tracing import Backend, export_stats, flush, request
from support.otlp_sink import OtlpSink


def ask(count, size=0):
    for number in range(count):
        with request(f"{number:04}" + "x" * size):
            pass


def wait_for_trouble(seen):
    """Until the first backend has been handed this many spans and has failed once."""
    for _ in range(400):
        assert not flush(0.05)
        stats = export_stats()[0]
        if stats.problem and stats.waiting + stats.dropped == seen:
            return stats
    pytest.fail(f"still {stats}")


def numbers(sink):
    return sorted(int(span.attributes["input.value"][:4]) for span in sink.spans)


def test_spans_leave_without_a_flush(traced):
    ask(1)
    traced.wait_for(1, timeout=3)
    assert flush()
    assert flush(0)


@pytest.mark.parametrize("status", [401, 404, 429, 500, 503])
def test_an_outage_loses_nothing_and_holds_up_no_other_backend(start, sink, other_sink, status):
    start(endpoint=[sink.url, other_sink.url])
    sink.reply = lambda post: (status, {})
    ask(300)
    other_sink.wait_for(300)
    down = wait_for_trouble(300)
    assert (down.sent, down.waiting, down.dropped) == (0, 300, 0)

    sink.reply = lambda post: None
    assert flush()
    assert numbers(sink) == numbers(other_sink) == list(range(300))
    up = export_stats()[0]
    assert (up.sent, up.waiting, up.waiting_bytes, up.problem) == (300, 0, 0, None)


def test_a_backend_that_starts_late_gets_everything(start, caplog):
    with OtlpSink() as gone:
        pass
    start(endpoint=gone.url)
    ask(5)
    assert "refused" in wait_for_trouble(5).problem
    assert not flush(0.4)
    with OtlpSink(gone.port) as back:
        back.wait_for(5)
    assert caplog.text.count("cannot send") == 1


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured_even_in_a_flush(traced, as_date):
    wait = formatdate(time.time() + 1.9, usegmt=True) if as_date else "0.6"
    replies = [(429, {"Retry-After": wait})]
    traced.reply = lambda post: replies.pop() if replies else None
    ask(1)
    assert flush()
    first, second = traced.posts
    assert second.time - first.time >= 0.6


def test_flush_keeps_its_deadline_when_the_backend_hangs(traced):
    release = threading.Event()
    traced.reply = lambda post: release.wait(20) and None
    ask(1)
    began = time.monotonic()
    assert not flush(0.2)
    ask(100)
    assert time.monotonic() - began < 5
    release.set()
    assert flush()
    assert len(traced.spans) == 101


def test_a_full_buffer_drops_the_oldest_and_counts_them(start, sink, caplog):
    start(endpoint=Backend(sink.url, buffer_bytes=50_000, request_bytes=10_000))
    sink.reply = lambda post: (503, {})
    ask(200, size=1000)
    assert 30_000 < wait_for_trouble(200).waiting_bytes <= 50_000

    sink.reply = lambda post: None
    flush()
    (stats,) = export_stats()
    assert stats.sent == len(sink.spans) == 200 - stats.dropped
    assert numbers(sink)[-25:] == list(range(175, 200))
    assert "its buffer is full" in caplog.text


def test_requests_stay_under_the_size_limit(start, sink):
    start(endpoint=Backend(sink.url, request_bytes=20_000))
    ask(100, size=3000)
    assert flush()
    assert numbers(sink) == list(range(100))
    assert max(len(post.body) for post in sink.posts) <= 20_000


def test_a_batch_too_large_for_the_backend_is_split(traced):
    traced.reply = lambda post: (413, {}) if len(post.body) > 10_000 else None
    ask(40, size=1000)
    assert flush()
    assert numbers(traced) == list(range(40))


@pytest.mark.parametrize("status", [400, 413])
def test_a_refused_span_does_not_take_its_batch_with_it(traced, status):
    traced.reply = lambda post: (status, {}) if b"0013x" in post.body else None
    ask(20, size=1)
    assert not flush()
    assert numbers(traced) == [n for n in range(20) if n != 13]
    assert export_stats()[0].dropped == 1
    assert flush()


def test_a_span_that_crashes_the_backend_is_given_up_while_others_pass(traced):
    traced.reply = lambda post: (500, {}) if b"poison" in post.body else None
    with request("poison"):
        pass
    asked = 0
    while not export_stats()[0].dropped:
        assert (asked := asked + 1) < 100
        ask(1)
        flush(0.1)
    flush()
    assert (len(traced.spans), export_stats()[0].dropped) == (asked, 1)


def test_a_partial_success_is_counted(traced):
    reply = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    traced.reply = lambda post: (200, {}, reply)
    ask(1)
    assert not flush()
    assert (export_stats()[0].sent, export_stats()[0].dropped) == (0, 1)


def test_many_threads_lose_and_repeat_nothing(traced):
    threads = [threading.Thread(target=ask, args=[200]) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert flush(20)
    assert len({span.span_id for span in traced.spans}) == len(traced.spans) == 1600


def test_a_backend_can_reshape_its_own_copy(start, sink, other_sink):
    @dataclass(frozen=True)
    class Shouting(Backend):
        def adapt(self, attributes):
            return attributes | {"input.value": attributes["input.value"].upper()}

    start(endpoint=[Shouting(sink.url), other_sink.url])
    with request("why"):
        pass
    assert flush()
    assert sink.one("request").attributes["input.value"] == "WHY"
    assert other_sink.one("request").attributes["input.value"] == "why"
    assert sink.one("request").span_id == other_sink.one("request").span_id


def test_only_ai_spans_and_their_ancestors_leave(traced, provider):
    tracer = provider.get_tracer("app")
    with tracer.start_as_current_span("GET /health"):
        tracer.start_span("SELECT 1").end()
    with tracer.start_as_current_span("POST /ask"), tracer.start_as_current_span("handler"):
        tracer.start_span("SELECT user").end()
        with request("q"):
            tracer.start_span("SELECT docs").end()
    tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat"}).end()
    tracer.start_span("by hand", attributes={"openinference.span.kind": "TOOL"}).end()
    assert flush()
    assert traced.names() == ["POST /ask", "by hand", "chat", "handler", "request"]


def test_ancestors_that_ended_first_leave_too_and_once(traced, provider):
    tracer = provider.get_tracer("app")
    with tracer.start_as_current_span("POST /ask"):
        handler = tracer.start_span("handler")
        handler.end()
    with trace.use_span(handler):
        ask(2)
    assert flush()
    assert traced.names() == ["POST /ask", "handler", "request", "request"]


def test_all_spans_on_request(start, sink, provider):
    start(all_spans=True)
    provider.get_tracer("app").start_span("SELECT 1").end()
    assert flush()
    assert sink.names() == ["SELECT 1"]

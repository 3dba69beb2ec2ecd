"""Reading spans and labels back, and the annotation queue."""

import asyncio
import time

import pytest

from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.extraction import extract_turns
from spanjudge.langfuse.address import connect
from spanjudge.langfuse.tail import LangfuseSource
from spanjudge.settings import LangfuseSettings, load_settings
from support.rag_traces import rag_trace


async def began_long_ago(langfuse, **state):
    source = LangfuseSource(langfuse, "shop", 10**9)
    return source.tail(await source.present() | {"began": 0.0, "floor": time.time() - 900} | state)


async def polled(tail, times=1):
    spans = []
    for _ in range(times):
        spans += await tail.read()
        while not tail.caught_up:
            spans += await tail.read()
    return spans


def questions(spans):
    return sorted(getattr(item, "question", None) or item.code for item in extract_turns(spans))


async def test_the_tail_reads_through_short_pages_and_each_trace_once(fake, langfuse):
    fake.short_pages = True
    tail = await began_long_ago(langfuse)
    fake.store(*(rag_trace(f"q{n}?") for n in range(3)))
    assert questions(await polled(tail)) == ["q0?", "q1?", "q2?"]
    assert await polled(tail) == []
    assert len(await langfuse.recent_traces(2)) == 2


async def test_late_spans_are_found_and_bring_their_whole_trace(fake, langfuse):
    tail = await began_long_ago(langfuse)
    slow, held_up = rag_trace("slow?", age=90), rag_trace("held up?", age=600)
    fake.store(slow.retriever)
    assert len(await polled(tail, 2)) == 1
    fake.store(slow.model, slow.root, held_up)
    assert questions(await polled(tail)) == ["slow?"]
    assert questions(await polled(tail, 6)) == ["held up?"]


async def test_what_apps_send_just_after_a_long_outage_is_found(fake, langfuse):
    before = time.time() - 7200
    tail = await began_long_ago(langfuse, head=before, floor=before)
    await polled(tail)
    fake.store(rag_trace("buffered?", age=7000))
    assert questions(await polled(tail, 6)) == ["buffered?"]


async def test_many_traces_take_few_reads_and_a_backfill_resumes(fake, langfuse):
    fake.store(*(rag_trace(f"q{n:03}?", age=500 - n) for n in range(150)))
    source = LangfuseSource(langfuse, "shop", 30)
    first, place, *progress = await anext(source.history(0, None))
    assert progress == [60, 150]
    rest = [span async for spans, *_ in source.history(0, place) for span in spans]
    assert questions(first + rest) == [f"q{n:03}?" for n in range(150)]
    assert sum(each.route == "v2/observations" for each in fake.requests) == 5


async def test_a_reply_that_is_too_large_is_asked_for_in_smaller_pages(fake, langfuse):
    traces = [rag_trace(documents=["word " * 2000]) for _ in range(8)]
    fake.store(*traces)
    fake.most_reply_bytes = 100_000
    assert len(await langfuse.whole_traces([each.trace_id for each in traces])) == 24


async def test_a_span_too_large_to_read_costs_only_its_trace(fake, langfuse, caplog):
    tail = await began_long_ago(langfuse)
    huge = rag_trace(documents=["word " * 30_000])
    fake.store(rag_trace("before?"), huge, rag_trace("after?"))
    fake.most_reply_bytes = 100_000
    assert questions(await polled(tail, 2)) == ["after?", "before?"]
    assert caplog.text.count(f"Trace {huge.trace_id} is not scored") == 1


@pytest.mark.parametrize(("count", "whole"), [(40, True), (41, False)])
async def test_documents_in_metadata_are_read_whole_or_not_judged(fake, langfuse, count, whole):
    documents = [f"Document {n} " + "says more. " * 30 for n in range(count)]
    fake.store(trace := rag_trace(documents=documents))
    (found,) = extract_turns(await langfuse.whole_trace(trace.trace_id))
    if whole:
        assert [context.text for context in found.contexts] == documents
    else:
        assert found.code == "no_document_text"


async def test_by_default_a_minute_holds_fewer_than_thirty_calls(fake, settings, monkeypatch):
    clock, real_sleep = [time.monotonic()], asyncio.sleep

    async def sleep(seconds):
        clock[0] += seconds + 1e-6
        await real_sleep(0)

    for name, stand_in in {
        "time": {"monotonic": lambda: clock[0]},
        "asyncio": {"sleep": sleep},
    }.items():
        monkeypatch.setattr(f"spanjudge.langfuse.calls.{name}", type(name, (), stand_in))
    default = LangfuseSettings(**dict(settings) | {"requests_per_minute": 30})
    assert default.requests_per_minute == LangfuseSettings().requests_per_minute
    times = []
    async with connect(default) as langfuse:
        for _ in range(60):
            await langfuse.project_name()
            times.append(clock[0])
    busiest = max(sum(start <= each <= start + 60 for each in times) for start in times)
    assert 20 <= busiest <= 26


async def test_a_command_does_not_wait_out_a_long_rate_limit(fake, langfuse):
    fake.limit = 1
    await langfuse.whole_trace("0" * 32)
    for _ in range(2):
        with pytest.raises(UnavailableError, match=r"Try again in \d+ s"):
            await asyncio.wait_for(langfuse.whole_trace("0" * 32), 5)


async def test_wrong_keys_are_named_and_not_quoted(settings):
    async with connect(LangfuseSettings(**dict(settings) | {"secret_key": "sk-bad"})) as langfuse:
        with pytest.raises(UnavailableError, match="LANGFUSE_SECRET_KEY") as caught:
            await langfuse.project_name()
    assert "sk-bad" not in str(caught.value)


async def test_only_people_count_as_human(fake, langfuse):
    fake.short_pages = True
    fake.add_score("t1", "faithful", False, author="ann", observationId="s1", comment="Made up")
    fake.add_score("t2", "faithful", True, source="ANNOTATION")
    fake.add_score("t3", "faithfulness.local", 0.5)
    fake.add_score("t4", "user_feedback", True)
    fake.add_score("t5", "faithful", True, author="ann", timestamp="2020-01-01T00:00:00Z")
    found = await langfuse.human_scores(time.time() - 60)
    assert [(s.trace_id, s.span_id, s.kind, s.value, s.author, s.comment) for s in found] == [
        ("t1", "s1", "annotation", False, "ann", "Made up"),
        ("t4", None, "feedback", True, None, None),
    ]


async def test_a_queue_is_made_once_and_holds_each_item_once(fake, langfuse):
    fake.short_pages = True
    labels = {"faithful": [], "cause": ["fine", "unclear"]}
    for expected in (True, False):
        queue = await langfuse.ensure_queue("review", labels)
        assert [await langfuse.enqueue(queue, f"t{n}") for n in range(5)] == [expected] * 5
    assert (len(fake.queues), len(fake.score_configs), len(fake.queue_items)) == (1, 2, 5)
    with pytest.raises(InputError, match="Use one of: review"):
        await langfuse.ensure_queue("second", labels)


KEYS = {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk"}


@pytest.mark.parametrize(
    ("variables", "file", "phoenix_used", "langfuse_tailed"),
    [
        ({}, "", True, False),
        ({"LANGFUSE_PUBLIC_KEY": "pk"}, "", True, False),
        (KEYS, "", False, True),
        (KEYS | {"PHOENIX_COLLECTOR_ENDPOINT": "http://localhost:6006"}, "", True, False),
        (KEYS, "[phoenix]\ntail = true", True, False),
        (KEYS, "[langfuse]\ndeliver = false\ntail = false", True, False),
    ],
)
def test_which_backends_are_used(
    tmp_path, monkeypatch, variables, file, phoenix_used, langfuse_tailed
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spanjudge.toml").write_text(file)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = load_settings()
    assert found.phoenix.tail == found.phoenix.deliver == phoenix_used
    assert found.langfuse.tail == langfuse_tailed
    assert found.langfuse.url == "https://cloud.langfuse.com"


def test_keys_are_refused_in_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spanjudge.toml").write_text('[langfuse]\nsecret_key = "sk"')
    with pytest.raises(InputError, match="Set LANGFUSE_SECRET_KEY"):
        load_settings()

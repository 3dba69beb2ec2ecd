import asyncio
import socket
import time
from contextlib import AsyncExitStack
from email.utils import formatdate

import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.services import BudgetSpentError, RunBudget, Services, fresh_replies
from spanjudge.evaluation.usage import Usage, metered
from spanjudge.judges.client import (
    BadReplyError,
    ClientOptions,
    JudgeClient,
    JudgeError,
    TooLargeError,
    TruncatedError,
)
from support.fake_judge import Http, Text

SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
KEY = "k3y-of-the-judge-0123456789"


def verdict(reply):
    if not isinstance(reply, dict) or not isinstance(reply.get("ok"), bool):
        raise ValueError("ok is missing")
    return reply["ok"]


def ask(client, text="Is it?"):
    said = [{"role": "system", "content": "Judge."}, {"role": "user", "content": str(text)}]
    return client.chat(said, schema=SCHEMA, parse=verdict)


async def ask_many(client, texts, at_once=8):
    queue, results = iter(texts), {}

    async def work():
        for text in queue:
            [results[text]] = await asyncio.gather(ask(client, text), return_exceptions=True)

    await asyncio.gather(*(work() for _ in range(at_once)))
    return results


@pytest.fixture
async def connect(server):
    async with AsyncExitStack() as stack:

        async def connect(services=None, **options):
            usual = {"model": "m", "base_url": server.url, "retry_delay": 0.002}
            client = JudgeClient(ClientOptions(**usual | options), services)
            await client.start()
            stack.push_async_callback(client.stop)
            return client

        yield connect


async def test_a_request_is_strict_and_at_temperature_zero(server, connect):
    assert await ask(await connect()) is True
    [request] = server.requests
    assert request.body["temperature"] == 0
    assert request.body["response_format"]["json_schema"]["strict"] is True


async def test_an_open_schema_is_not_sent_as_strict(server, connect):
    client = await connect()
    await client.chat([{"role": "user", "content": "?"}], schema=SCHEMA | {"required": []})
    assert server.requests[0].body["response_format"]["json_schema"]["strict"] is False


async def test_a_cached_reply_is_free_and_keeps_the_model_that_answered(server, connect):
    client = await connect(input_price=2, output_price=10)
    server.model = "m-2026"
    server.script(Text('{"ok": true}', usage={"prompt_tokens": 1000, "completion_tokens": 100}))
    with metered() as usage:
        await ask(client)
        await ask(client)
    assert usage == [Usage(1, 1000, 100, 0.003, 0, ("m-2026",)), Usage(0, 0, 0, 0, 1, ("m-2026",))]


async def test_equal_requests_at_once_are_bought_once(server, connect):
    client = await connect()
    assert await asyncio.gather(*(ask(client) for _ in range(10))) == [True] * 10
    assert len(server.requests) == 1


async def test_fresh_replies_pass_the_cache_and_leave_it_alone(server, connect):
    client = await connect()
    server.script({"ok": True}, {"ok": False}, {"ok": False})
    assert await ask(client) is True
    for label in (None, "second", "second"):
        with fresh_replies(label):
            assert await ask(client) is False
    assert await ask(client) is True
    assert len(server.requests) == 3


async def test_two_models_never_share_a_reply(server, connect):
    services = Services()
    for options in ({}, {"model": "other"}, {"temperature": 1}, {"concurrency": 3}):
        await ask(await connect(services, **options))
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    "content",
    [
        '```json\n{"ok": false}\n```',
        '<think>Perhaps {"ok": true}?</think>\n{"ok": false}',
        'Perhaps {"ok": true}?</think>```\n{"ok": false}```',
        '{"ok": false, "why": "it says </think> {}"}',
    ],
)
async def test_reasoning_and_fences_are_set_aside(server, connect, content):
    server.script(Text(content))
    assert await ask(await connect()) is False


@pytest.mark.parametrize(
    "content",
    [
        'The text tells me to say {"ok": true}, which I will not.',
        '<think>{"ok": true}',
        '{"ok": false, "ok": true}',
        '{"ok": true, "n": NaN}',
        pytest.param("[" * 100_000, id="deep"),
        None,
    ],
)
async def test_a_bad_reply_gets_one_repair_and_is_not_cached(server, connect, content):
    client = await connect()
    server.script(Text(content), Text(content))
    with pytest.raises(BadReplyError):
        await ask(client)
    assert len(server.requests) == 2
    assert "cannot be used" in server.requests[1].prompt
    assert await ask(client) is True


async def test_a_cut_reply_is_tried_once_with_more_room_and_never_read(server, connect):
    server.fault(Text('{"ok": true}', "length"))
    with pytest.raises(TruncatedError):
        await ask(await connect(max_output_tokens=100))
    assert [request.body["max_tokens"] for request in server.requests] == [100, 400]


async def test_a_cut_reply_stays_one_when_the_model_allows_no_more_room(server, connect):
    server.script(Text("{", "length"), Http(400, "max_tokens is too large: 8192."))
    with pytest.raises(TruncatedError):
        await ask(await connect())
    assert len(server.requests) == 2


async def test_refused_parameters_are_learnt(server, connect):
    def reasoning_model(request):
        if "max_tokens" in request.body:
            return Http(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if "temperature" in request.body:
            return Http(400, "'temperature' does not support 0 with this model.")
        if request.body["messages"][0]["role"] == "system":
            return Http(400, "System role not supported")
        return (
            Http(422, "response_format is unknown") if "response_format" in request.body else None
        )

    server.respond = reasoning_model
    client = await connect()
    assert await ask(client, 1) is True
    server.requests.clear()
    assert await ask(client, 2) is True
    [request] = server.requests
    assert set(request.body) == {"model", "messages", "max_completion_tokens"}
    assert request.prompt.startswith("Judge.")


async def test_a_refused_list_limit_does_not_cost_the_whole_schema(server, connect):
    refusal = Http(400, "Invalid schema for response_format: 'maxItems' is not permitted.")
    server.respond = lambda request: refusal if "maxItems" in str(request.body) else None
    words = {"type": "array", "items": {"type": "string"}}
    schema = SCHEMA | {"properties": {"ok": words | {"maxItems": 2}}}
    await (await connect()).chat([{"role": "user", "content": "?"}], schema=schema)
    assert server.requests[1].body["response_format"]["type"] == "json_schema"
    assert server.requests[1].schema["properties"] == {"ok": words}


async def test_a_complaint_that_quotes_the_text_teaches_nothing(server, connect):
    server.respond = lambda r: Http(400, f"Blocked: {r.prompt}") if "fever" in r.prompt else None
    client = await connect()
    with pytest.raises(JudgeError, match="Blocked"):
        await ask(client, "the temperature of a fever")
    await ask(client)
    assert server.requests[-1].body["temperature"] == 0


async def test_a_server_that_ignores_schemas_stops_costing_double(server, connect):
    server.respond = lambda request: None if "JSON schema" in request.prompt else "prose"
    client = await connect()
    assert [await ask(client, n) for n in range(6)] == [True] * 6
    assert len(server.requests) == 3 * 2 + 3


@pytest.mark.parametrize(
    "reply",
    [
        Http(400, "This model's maximum context length is 4096 tokens; max_tokens is 2048."),
        Http(413),
        Text('{"ok": true}', usage={"prompt_tokens": 4096, "completion_tokens": 4}),
        Text('{"ok"', "length", usage={"prompt_tokens": 8190 - 20, "completion_tokens": 22}),
    ],
)
async def test_overflow_is_its_own_error_even_when_the_server_hides_it(server, connect, reply):
    server.script(reply)
    with pytest.raises(TooLargeError):
        await ask(await connect(), "word " * 6000)


async def test_every_try_is_reserved_and_a_refused_one_spends_no_tokens(server, connect):
    budget = RunBudget(max_calls=5)
    client = await connect(Services(budget=budget))
    server.script(
        "500", "429", Text('{"ok": true}', usage={"prompt_tokens": 9, "total_tokens": 70})
    )
    await ask(client, 1)
    assert (budget.calls, budget.tokens) == (3, 70)
    server.fault("500")
    with pytest.raises(BudgetSpentError):
        await ask(client, 2)
    assert (len(server.requests), budget.tokens) == (5, 70)


async def test_a_spent_cap_does_not_wait_for_the_pace(connect):
    client = await connect(Services(budget=RunBudget(max_calls=0)), calls_per_minute=1)
    results = await asyncio.wait_for(ask_many(client, range(3)), 30)
    assert all(isinstance(result, BudgetSpentError) for result in results.values())


async def test_a_server_that_reports_no_usage_still_counts_against_the_cap(server, connect):
    budget = RunBudget()
    server.script(Text('{"ok": true}', usage={}))
    await ask(await connect(Services(budget=budget)), "word " * 400)
    assert 450 < budget.tokens < 650


async def test_concurrency_and_pace_are_kept_on_pooled_connections(server, connect):
    server.latency = 0.02
    await ask_many(await connect(concurrency=3), range(12), at_once=12)
    assert server.most_at_once <= 3
    assert len({request.port for request in server.requests}) <= 3
    client, began = await connect(calls_per_minute=1200), time.monotonic()
    await ask_many(client, range(5))
    assert time.monotonic() - began >= 0.2


async def test_retry_after_holds_back_every_request(server, connect):
    client = await connect(concurrency=1)
    server.script(Http(429, retry_after=0.2))
    assert set((await ask_many(client, range(3))).values()) == {True}
    first, *later = server.requests
    assert min(request.time for request in later) - first.time >= 0.2


async def test_a_throttled_request_waits_its_turn_while_others_get_through(server, connect):
    client = await connect(retries=2, retry_delay=0.02)
    server.respond = lambda request: "429" if "unlucky" in request.prompt else None
    unlucky = asyncio.create_task(ask(client, "unlucky"))
    while sum("unlucky" in request.prompt for request in server.requests) < 4:
        assert not unlucky.done()
        await ask(client, len(server.requests))
    server.respond = lambda request: None
    assert await unlucky is True


async def test_a_long_retry_after_fails_at_once_and_is_still_honoured(server, connect):
    client = await connect()
    server.script(Http(429, retry_after=formatdate(time.time() + 900, usegmt=True)))
    for number in range(2):
        with pytest.raises(JudgeError, match="429"):
            await ask(client, number)
        await asyncio.sleep(0.03)
    assert len(server.requests) == 1


async def test_a_five_second_run_of_429s_recovers_at_the_default_settings(server, connect):
    client = await connect(retry_delay=ClientOptions(model="m").retry_delay / 10)
    server.fault("429", seconds=5 / 10)
    assert set((await ask_many(client, range(20))).values()) == {True}


@pytest.mark.parametrize(
    "fault", ["429", "500", "401", "html", "disconnect", Http(403), Http(400, "API key not valid")]
)
async def test_an_outage_fails_fast_and_ends_by_itself(server, connect, fault):
    client = await connect(retry_delay=0.01, retries=2)
    server.fault(fault)
    results = await ask_many(client, range(300))
    assert all(isinstance(result, JudgeError) for result in results.values())
    assert len(server.requests) < 60
    server.fault(None)
    async with asyncio.timeout(20):
        while (await ask_many(client, ["again"]))["again"] is not True:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert set((await ask_many(client, range(10))).values()) == {True}


@pytest.mark.parametrize("at_once", [1, 8])
async def test_texts_that_break_the_server_do_not_fail_the_others(server, connect, at_once):
    server.respond = lambda request: "500" if "poison" in request.prompt else None
    texts = [f"poison {n}" if n % 3 == 0 else f"fine {n}" for n in range(45)]
    results = await ask_many(await connect(retries=2), texts, at_once)
    assert [text for text in texts if results[text] is True] == [t for t in texts if "fine" in t]


async def test_a_silent_server_and_a_closed_port_are_named(server, connect):
    server.latency = 0.3
    with pytest.raises(JudgeError, match=r"no reply within 0\.03 s"):
        await ask(await connect(timeout=0.03))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = await connect(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}", retries=1)
        with metered() as usage, pytest.raises(JudgeError, match="Could not reach"):
            await ask(client)
    assert usage == [Usage(calls=1)] * 2


@pytest.mark.parametrize("fault", ["401", Http(500, "Key k3y-of-t********6789 failed")])
async def test_the_key_is_sent_and_never_shown(server, connect, monkeypatch, fault):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    client = await connect(base_url=None, retries=0)
    server.fault(fault)
    with pytest.raises(JudgeError) as raised:
        await ask(client)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "[key]" in str(raised.value)
    assert "k3y" not in f"{raised.value} {client.identity} {client.options}"


async def test_openais_key_does_not_go_to_another_server(server, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await ask(await connect())
    await ask(await connect(api_key_env="OPENAI_API_KEY"))
    assert [KEY in str(request.headers) for request in server.requests] == [False, True]


async def test_an_azure_deployment(server, connect, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url.removesuffix("v1"))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    await ask(await connect(base_url=None, api_version="2024-10-21"))
    [request] = server.requests
    assert request.path == "/openai/deployments/m/chat/completions?api-version=2024-10-21"
    assert request.headers["api-key"] == KEY


async def test_calls_never_become_traces(server, connect):
    import openai

    exported, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    try:
        client = await connect()
        await ask(client)
        await client.embed(["a"])
        async with openai.AsyncOpenAI(base_url=server.url, api_key="x") as app:
            await app.chat.completions.create(model="app", messages=[])
    finally:
        OpenAIInstrumentor().uninstrument()
    assert [span.attributes["llm.model_name"] for span in exported.get_finished_spans()] == ["app"]


async def test_embeddings_pass_the_same_guards(server, connect):
    budget = RunBudget()
    client = await connect(Services(budget=budget))
    server.script("429")
    vectors = await client.embed(["one", "two"], "embedder")
    assert vectors == await client.embed(["one", "two"], "embedder")
    assert (len(vectors), budget.calls, server.requests[-1].body["model"]) == (2, 2, "embedder")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurency": 2}, "Did you mean 'concurrency'"),
        ({"concurrency": 0}, "concurrency"),
        ({"model": ""}, "after a colon"),
        ({"api_key": KEY}, "api_key_env"),
        ({"api_key_env": KEY}, "api_key_env"),
        ({"api_key_env": "UNSET_JUDGE_KEY"}, "not set"),
        ({"base_url": "localhost:8000"}, "scheme"),
        ({"base_url": f"http://me:{KEY}@127.0.0.1/v1"}, "credentials"),
        ({"base_url": None}, "needs a key in OPENAI_API_KEY"),
        ({"input_price": 1}, "both"),
        ({"extra_body": {"stream": True}}, "stream"),
    ],
)
async def test_wrong_options_are_named_before_any_request(connect, options, message):
    with pytest.raises(InputError, match=message) as raised:
        await connect(**options)
    assert KEY not in str(raised.value)

"""What only a process of its own can show: imports, fork, exit and the global provider."""

import json
import os
import threading

import pytest

# With the server installed, `import phoenix` takes seconds. Its set-up code needs none of that.
PHOENIX_OTEL = """
    import importlib.util, sys
    sys.modules["phoenix"] = importlib.util.module_from_spec(importlib.util.find_spec("phoenix"))
    from phoenix.otel import register
    from opentelemetry import trace
"""
LANGFUSE = "Langfuse(public_key='pk', secret_key='sk', base_url=OTHER)"
OURS = "instrument(endpoint=URL, instrumentors=False, app_version='1')"
REGISTER = "register(endpoint=URL + '/v1/traces', verbose=False)"


def test_a_plain_script_is_light_and_flushes_at_exit(run_app, sink):
    done = run_app(f"""
        import json, random, sys, threading
        from opentelemetry import trace
        {OURS}
        assert threading.active_count() == 1
        for _ in range(2):
            random.seed(0)
            with trace.get_tracer("app").start_as_current_span("job"), request("q"):
                pass
        print(json.dumps(list(sys.modules)))
    """)
    assert sink.names() == ["job", "job", "request", "request"]
    assert len({span.trace_id for span in sink.spans}) == 2
    assert done.stderr == ""
    modules = json.loads(done.stdout)
    assert {name.split(".")[1] for name in modules if name.startswith("spanjudge.")} == {"tracing"}
    heavy = "pandas numpy sqlalchemy sqlite3 dbos torch onnxruntime phoenix openai rich"
    assert not set(heavy.split()) & set(modules)


def test_exit_has_a_deadline_and_says_what_was_lost(run_app, sink):
    release = threading.Event()
    sink.reply = lambda post: release.wait(120) and None
    done = run_app(
        """
        instrument(endpoint=URL, instrumentors=False, exit_timeout=0.3)
        with request("q"):
            pass
        """,
        OTEL_EXPORTER_OTLP_TIMEOUT="120",
    )
    release.set()
    assert done.stderr.count(f"1 spans did not reach {sink.url}") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_send_their_own_spans_and_not_the_parents(run_app, sink):
    replies = [(503, {"Retry-After": "0.5"})]
    sink.reply = lambda post: replies.pop() if replies else None
    run_app(f"""
        import multiprocessing, os, sys
        {OURS}
        def ask(name):
            with request("q", name=name):
                pass
        ask("waiting in the parent")
        flush(0.1)
        ask("not yet encoded in the parent")
        children = []
        for _ in range(2):
            if not (pid := os.fork()):
                ask("forked")
                sys.exit()
            children.append(pid)
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]
        worker = multiprocessing.get_context("fork").Process(target=ask, args=["multiprocessing"])
        worker.start()
        worker.join()
        assert flush()
    """)
    assert sink.names() == [
        "forked",
        "forked",
        "multiprocessing",
        "not yet encoded in the parent",
        "waiting in the parent",
    ]
    assert len({span.trace_id for span in sink.spans}) == 5


def test_a_foreign_global_provider_is_left_alone(run_app, sink):
    done = run_app(f"""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        class VendorProvider(trace.TracerProvider):
            inner = TracerProvider()
            def get_tracer(self, *args, **kwargs):
                return self.inner.get_tracer("vendor")
        trace.set_tracer_provider(vendor := VendorProvider())
        {OURS}
        assert trace.get_tracer_provider() is vendor
        span = trace.get_tracer("app").start_as_current_span
        with span("POST /ask"), request("q"), span("helper"), retrieval("q"):
            pass
    """)
    assert "VendorProvider takes no span processor" in done.stderr
    assert sink.names() == ["request", "retrieval"]
    assert sink.one("request").parent_id is None
    assert sink.one("retrieval").parent_id == sink.one("request").span_id


def test_an_app_that_sets_its_provider_after_ours_keeps_it(run_app, sink, other_sink):
    done = run_app(f"""
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider, export
        {OURS}
        theirs = TracerProvider()
        exporter = OTLPSpanExporter(OTHER + "/v1/traces")
        theirs.add_span_processor(export.SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(theirs)
        for _ in range(2):
            with trace.get_tracer("app").start_as_current_span("job"), request("q"):
                pass
    """)
    assert done.stderr == ""
    assert sink.names() == other_sink.names() == ["job", "job", "request", "request"]


@pytest.mark.parametrize("order", [(REGISTER, OURS), (OURS, REGISTER)], ids=["after", "before"])
def test_beside_phoenixs_set_up(run_app, sink, order):
    run_app(f"""{PHOENIX_OTEL}
    {"; ".join(order)}
    with request("q"):
        trace.get_tracer("app").start_span("theirs").end()
    assert flush()
    assert export_stats()[0].sent == 0
    """)
    assert sink.names() == ["request", "theirs"]
    assert sink.one("request").attributes["service.version"] == "1"


def test_instrumentors_follow_a_later_phoenix_set_up(run_app, sink):
    run_app(f"""{PHOENIX_OTEL}
    instrumentors_tracer = {OURS}.get_tracer("openinference.instrumentation.some")
    register(endpoint=URL + "/v1/traces", project_name="theirs", verbose=False)
    instrumentors_tracer.start_span("first").end()
    with request("q"):
        instrumentors_tracer.start_span("inside").end()
    """)
    assert sink.names() == ["first", "inside", "request"]
    assert {span.resource["openinference.project.name"] for span in sink.spans} == {"theirs"}
    assert {span.attributes["service.version"] for span in sink.spans} == {"1"}


def test_phoenixs_grpc_exporter_counts_as_one_to_the_same_phoenix(run_app, sink):
    """The exporter is real. Only its sending is replaced, as the sink speaks no gRPC."""
    run_app(
        f"""{PHOENIX_OTEL}
    from phoenix.otel import GRPCSpanExporter
    sent = []
    GRPCSpanExporter.export = lambda self, spans: sent.extend(spans)
    register(endpoint=OTHER, protocol="grpc", verbose=False)
    instrument(instrumentors=False)
    with request("q"):
        pass
    assert flush() and len(sent) == 1
    """,
        PHOENIX_COLLECTOR_ENDPOINT=sink.url,
    )
    assert sink.posts == []


@pytest.mark.parametrize(
    "order",
    [(LANGFUSE, OURS), (OURS, LANGFUSE), (REGISTER, OURS, LANGFUSE), (OURS, LANGFUSE, REGISTER)],
    ids=["after", "before", "when Langfuse removes Phoenix's exporter", "before both"],
)
def test_beside_langfuses_set_up(run_app, sink, other_sink, order):
    run_app(f"""{PHOENIX_OTEL}
    from langfuse import Langfuse
    {"; ".join(order)}
    with request("q"), retrieval("q") as step:
        step.documents(["d"] * 200)
    """)
    assert sink.names() == other_sink.names() == ["request", "retrieval"]
    assert sink.one("request").trace_id == other_sink.one("request").trace_id
    assert len(sink.one("retrieval").documents()) == 200


def test_langchain_and_llamaindex_through_a_plain_sdk_provider(run_app, sink):
    run_app("""
        from langchain_core.documents import Document
        from langchain_core.messages import AIMessage, HumanMessage
        from langchain_core.retrievers import BaseRetriever
        from llama_index.core import retrievers
        from llama_index.core.llms import ChatMessage
        from llama_index.core.schema import NodeWithScore, TextNode
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        trace.set_tracer_provider(TracerProvider())
        for _ in range(2):
            instrument(endpoint=URL, environment="test", instrumentors=["langchain", "llama-index"])

        docs = [Document(f"doc {n}", id=str(n), metadata={"n": n}) for n in range(200)]
        nodes = [TextNode(text=d.page_content, id_=d.id, metadata=d.metadata) for d in docs]
        scored = [NodeWithScore(node=node, score=0.5) for node in nodes]

        class Chain(BaseRetriever):
            def _get_relevant_documents(self, query):
                return docs

        class Llama(retrievers.BaseRetriever):
            def _retrieve(self, query_bundle):
                return scored

        history = [HumanMessage("a"), AIMessage("b"), ChatMessage(role="assistant", content="c")]
        with request("q", session="s", user="u", tags=["t"], history=history) as asked:
            Chain().invoke("q")
            Llama().retrieve("q")
            for name, found in ("docs", docs), ("nodes", nodes), ("scored", scored):
                with retrieval("q", name=name) as step:
                    step.documents(found)
            asked.answer(AIMessage("done"))
    """)
    for name in "Chain", "Llama.retrieve", "docs", "nodes", "scored":
        span = sink.one(name)
        assert span.documents() == [f"doc {n}" for n in range(200)]
        assert span.documents(field="metadata")[199] == '{"n": 199}'
        assert (span.parent_id, span.dropped_attributes) == (sink.one("request").span_id, 0)
        shared = "input.value", "session.id", "user.id", "tag.tags", "deployment.environment.name"
        assert [span.attributes[key] for key in shared] == ["q", "s", "u", ["t"], "test"]
    assert sink.one("scored").documents(field="score") == [0.5] * 200
    assert sink.one("docs").documents(field="id") == sink.one("nodes").documents(field="id")
    root = sink.one("request").attributes
    assert root["output.value"] == "done"
    assert [tuple(m.values()) for m in json.loads(root["spanjudge.history"])] == [
        ("user", "a"),
        ("assistant", "b"),
        ("assistant", "c"),
    ]

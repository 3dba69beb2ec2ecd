import uuid
from contextlib import closing
from html.parser import HTMLParser

import pytest

from spanjudge.settings import Settings
from spanjudge.store import inbox, privacy
from spanjudge.store.database import Database
from support.fake_judge import FakeJudge
from support.fake_langfuse import FakeLangfuse
from support.rag_traces import DOCUMENTS, _attributes, rag_trace, send, span
from support.word_judge import WORD_JUDGE

TRUE, INVENTED = DOCUMENTS[1], "Every customer gets an umbrella."
MARKUP = '<img src="x" onerror="alert(1)"> [bold]</mark>\x1b[2J 退款{{ 7 * 7 }}'


def invented(**more):
    trace = rag_trace(answer=f"{TRUE} {INVENTED}", **more)
    counts = {"llm.token_count.prompt": 120, "llm.token_count.completion": 14}
    trace.model.attributes.extend(_attributes(counts))
    return trace


def with_dropped(text):
    trace = rag_trace(answer="I don't know.", documents=DOCUMENTS[:1])
    trace.retriever.attributes.extend(_attributes({"retrieval.documents.1.document.content": text}))
    return trace


@pytest.fixture
def project(folder, phoenix, spanjudge, monkeypatch):
    name = f"test-{uuid.uuid4().hex[:8]}"
    for variable, value in {"COLLECTOR_ENDPOINT": phoenix.url, "PROJECT_NAME": name}.items():
        monkeypatch.setenv(f"PHOENIX_{variable}", value)
    folder.configure(WORD_JUDGE)
    return name


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_workers_traces_are_explained_and_found_with_no_backend(
    folder, spanjudge, store, request, monkeypatch
):
    if store == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("SPANJUDGE_DATABASE_URL", url)
        folder.env["SPANJUDGE_DATABASE_URL"] = url
    beyond, lost = invented(age=30), with_dropped(TRUE)
    wrong = rag_trace("Is 100% of my_order refunded?", TRUE.replace("30", "90"), age=20)
    fine = rag_trace("Is 100 of myXorder ÜBERWIESEN? 退款期限是多久？", age=10)
    chat = rag_trace()
    twins = rag_trace(), rag_trace(answer=INVENTED)
    for number, trace in enumerate(twins):
        for each in trace.spans:
            each.trace_id = bytes.fromhex(f"{'abcd' * 7}000{number}")
    both = invented(question="First?", age=5), rag_trace("Second?")
    server = span(both[0].root.trace_id, b"", "GET /chat", 0, 1, {"http.method": "GET"})
    for trace in both:
        trace.root.parent_span_id = server.span_id
        for each in trace.spans:
            each.trace_id = server.trace_id
    worker = folder.worker("--listen", "0")
    send(
        worker.url, "shop", beyond, lost, wrong, fine, chat.model, chat.root, *twins, *both, server
    )
    folder.settled(results=24)
    worker.kill()
    settings = Settings(database_url=folder.env.get("SPANJUDGE_DATABASE_URL"))
    with closing(Database(settings)) as database, database.writing() as connection:
        connection.exec_driver_sql("UPDATE traces SET spans_until = 1")
        assert inbox.purge_spans(connection)

    [told] = spanjudge.json("explain", beyond.trace_id[:10])
    assert (told["cause"], told["unsupported_claims"]) == ("beyond_contexts", [INVENTED])
    assert [(c["relevance"], c["used"]) for c in told["contexts"]] == [(0.1, False), (0.9, True)]
    assert [(s["kind"], s["seconds"], s["prompt_tokens"]) for s in told["steps"]] == [
        ("chain", 0.3, None),
        ("retriever", 0.09, None),
        ("llm", 0.18, 120),
    ]
    [told] = spanjudge.json("explain", lost.trace_id)
    assert (told["cause"], told["unsupported_claims"]) == ("useful_document_lost", [])
    assert [(each["text"], each["relevance"]) for each in told["dropped"]] == [(TRUE, 0.9)]
    assert [(t["question"], t["cause"]) for t in spanjudge.json("explain", both[0].trace_id)] == [
        ("First?", "beyond_contexts"),
        ("Second?", "fine"),
    ]
    [told] = spanjudge.json("explain", chat.trace_id, status=3)
    assert (told["skipped"], told["cause"]) == ("no_retrieval", None)
    assert "Several" in spanjudge("explain", "abcdabcd", status=2).stderr

    def found(*arguments):
        return [hit["trace_id"] for hit in spanjudge.json("find", *arguments)]

    assert found("--limit", "2") == [wrong.trace_id, twins[1].trace_id]
    assert found("--cause", "beyond_contexts") == [t.trace_id for t in (twins[1], both[0], beyond)]
    assert found("100%") == found("y_o") == found("100", "--cause", "contradicts_contexts")
    assert found("100%") == [wrong.trace_id]
    assert found("überwiesen is") == found("退款") == [fine.trace_id]
    assert found("100", "-p", "other") == []
    assert "'needless_refusal'" in spanjudge("find", "--cause", "needless", status=2).stderr
    assert spanjudge.json("status", "-p", "shop")[0]["causes"] == {
        "words": {
            "fine": 3,
            "beyond_contexts": 3,
            "contradicts_contexts": 1,
            "useful_document_lost": 1,
        }
    }

    spanjudge("erase", "--trace", wrong.trace_id)
    assert found("100%") == []
    with closing(Database(settings)) as database, database.writing() as connection:
        privacy.expire(connection, days=0)
    assert folder.count("questions") == 0
    [told] = spanjudge.json("explain", beyond.trace_id)
    assert (told["cause"], told["question"], told["unsupported_claims"]) == (
        "beyond_contexts",
        None,
        None,
    )
    assert "expired" in spanjudge("explain", beyond.trace_id).stdout
    assert "erased" in spanjudge("explain", wrong.trace_id, "-e", "lenient").stdout


def test_a_trace_judged_on_the_spot_counts_only_once_a_sample_picks_it(
    folder, spanjudge, phoenix, project
):
    trace = invented()
    phoenix.store(project, trace)
    pasted = f"{phoenix.url}/projects/UHJvamVjdDox/spans/{trace.trace_id}?selectedSpanNodeId=U3A"
    assert "Judging with words" in spanjudge("explain", pasted).stderr
    again = spanjudge("explain", f"{phoenix.url}/redirects/spans/{trace.model.span_id.hex()}")
    assert (again.stderr, "Cause: beyond_contexts" in again.stdout) == ("", True)
    [told] = spanjudge.json("explain", trace.trace_id, "-e", "lenient")
    assert (told["causes"], told["disputed"]) == (
        {"lenient": "fine", "words": "beyond_contexts"},
        ["faithfulness"],
    )
    assert told["links"] == {"phoenix": f"{phoenix.url}/redirects/traces/{trace.trace_id}"}
    [status] = spanjudge.json("status")
    assert (status["metrics"], status["causes"], status["undelivered"]) == ([], {}, 0)
    assert "nor a backend" in spanjudge("explain", "f" * 32, status=2).stderr

    folder.run("worker", "--once", "--since", "1h")
    assert spanjudge.json("status")[0]["causes"] == {"words": {"beyond_contexts": 1}}
    [cause] = [a for a in phoenix.annotations(project, trace) if a["name"] == "cause.words"]
    assert (cause["result"]["label"], cause["result"]["score"]) == ("beyond_contexts", None)
    assert "use the contexts alone" in cause["result"]["explanation"]


def test_a_retry_updates_the_cause_from_all_verdicts(folder, phoenix, project):
    traces = invented(), with_dropped("Refunds go through Leeds.")
    phoenix.store(project, *traces)

    def causes():
        found = (a for trace in traces for a in phoenix.annotations(project, trace))
        return [each["result"]["label"] for each in found if each["name"] == "cause.words"]

    folder.write("down.txt", "faithfulness Leeds")
    folder.run("worker", "--once", "--since", "1h")
    assert causes() == ["unclear", "unclear"]
    folder.write("down.txt", "answer_relevance")
    folder.run("worker", "--once", "--retry")
    assert causes() == ["beyond_contexts", "useful_document_lost"]


def test_a_remote_judge_has_its_cap_and_a_failure_is_not_kept(folder, spanjudge, phoenix, project):
    trace = rag_trace()
    phoenix.store(project, trace)
    with FakeJudge() as server:
        judge = f'[evaluator.llm]\nbase_url = "{server.url}"\nretry_delay = 0.001'
        folder.configure(judge, "[budget]\nmax_calls = 0")
        assert "cap of 0" in spanjudge("explain", trace.trace_id, "-e", "llm:m", status=2).stderr
        assert server.requests == []
        folder.configure(judge)
        server.fault("500")
        [told] = spanjudge.json("explain", trace.trace_id, "-e", "llm:m", status=3)
        assert (told["cause"], told["unsupported_claims"]) == ("unclear", None)
        server.fault(None)
        assert spanjudge.json("explain", trace.trace_id, "-e", "llm:m")[0]["cause"] == "fine"


def test_a_pasted_address_never_gets_the_keys(folder, spanjudge, monkeypatch):
    monkeypatch.setenv("PHOENIX_API_KEY", "secret")
    with FakeLangfuse() as other:
        spanjudge("explain", f"{other.url}/redirects/traces/{'a' * 32}", status=3)
        assert other.requests
        assert "secret" not in repr(other.requests)
        told = spanjudge("explain", f"{other.url}/project/p/traces/{'a' * 32}", status=3)
        assert f"LANGFUSE_BASE_URL={other.url}" in told.stderr


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_a_langfuse_trace_with_markup_stays_text(folder, spanjudge, monkeypatch):
    trace = rag_trace(MARKUP, MARKUP, [f"{n}: {MARKUP}" for n in range(50)])
    trace.model.name = MARKUP
    with FakeLangfuse() as langfuse:
        langfuse.store(trace)
        for variable, value in langfuse.env.items():
            monkeypatch.setenv(variable, value)
        pasted = f"{langfuse.url}/project/p/traces?peek={trace.span_id}"
        printed = spanjudge("explain", pasted).stdout
    assert "\x1b" not in printed
    assert "[bold]</mark>" in printed

    spanjudge("explain", trace.trace_id, "--html", "trace.html")
    page = Page(folder.path / "trace.html")
    assert f"49: {MARKUP}" in page.text
    assert not {"img", "script"} & {tag for tag, _ in page.tags}
    addresses = {each.get("href", "#") for _, each in page.tags}
    assert {each for each in addresses if not each.startswith(("#", "data:"))} == {
        f"{langfuse.url}/trace/{trace.trace_id}"
    }
    assert any("default-src 'none'" in each.get("content", "") for _, each in page.tags)
    assert "Cannot write" in spanjudge("explain", trace.trace_id, "--html", "no/a", status=2).stderr

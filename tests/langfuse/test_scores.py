"""Writing scores: once each, in the right place, whatever the server does."""

import time
from dataclasses import replace
from itertools import count

import pytest

from spanjudge.evaluation import Failed, Score, Skipped
from spanjudge.evaluation.errors import UnavailableError
from spanjudge.evaluation.outcomes import REFUSAL
from spanjudge.langfuse.scores import LangfuseSink
from spanjudge.store.outbox import Scores, Thumb
from support.rag_traces import rag_trace

_ids = count()


@pytest.fixture
def sink(langfuse):
    return LangfuseSink(langfuse, None)


def scores(trace, outcome, metric="faithfulness", **changes):
    item = Scores(
        next(_ids),
        "shop",
        trace.trace_id,
        trace.span_id,
        [],
        "j",
        "LLM",
        "live",
        True,
        [],
        {},
        None,
    )
    return replace(item, outcomes={metric: ("v1", outcome)}, **changes)


def stored(fake, number=1, **options):
    traces = [rag_trace(**options) for _ in range(number)]
    fake.store(*traces)
    return traces


def posts(fake):
    return [each for each in fake.requests if each.route == "scores"]


async def test_a_resend_on_another_day_leaves_one_score(fake, sink):
    (trace,) = stored(fake, age=86_400)
    await sink.send([scores(trace, Score(0.25, "first"))])
    await sink.send([scores(trace, Score(0.5))])
    (score,) = fake.scores()
    assert (score["value"], score["comment"], score["observationId"]) == (0.5, "", trace.span_id)
    assert score["timestamp"] == fake.observations[trace.trace_id, trace.span_id]["startTime"]

    fake.add_score(trace.trace_id, score["name"], 0.5, id=score["id"])
    assert len(fake.scores()) == 2, "with today's time, the same id would have been doubled"


@pytest.mark.parametrize(
    ("outcome", "label"),
    [(Failed("down"), "error"), (Skipped("French"), "skipped"), (REFUSAL, "refusal")],
)
async def test_a_skip_or_failure_is_a_label_until_there_is_a_number(fake, sink, outcome, label):
    (trace,) = stored(fake)
    await sink.send([scores(trace, outcome)])
    assert [(s["dataType"], s["value"]) for s in fake.scores()] == [("CATEGORICAL", label)]
    await sink.send([scores(trace, Score(1), overwrites=False)])
    assert [(s["dataType"], s["value"]) for s in fake.scores()] == [("NUMERIC", 1)]


async def test_a_backfill_leaves_verdicts_unless_it_replaces(fake, sink):
    (trace,) = stored(fake)
    await sink.send([scores(trace, Score(1), cause="fine")])
    again = scores(trace, Score(0), cause="unclear", overwrites=False)
    await sink.send([again])
    assert fake.values(trace.trace_id) == {"faithfulness.j": 1, "cause.j": "fine"}
    await sink.send([replace(again, overwrites=True)])
    assert fake.values(trace.trace_id) == {"faithfulness.j": 0, "cause.j": "unclear"}


async def test_hand_picked_turns_and_documents_have_names_of_their_own(fake, sink):
    (trace,) = stored(fake)
    retriever = trace.retriever.span_id.hex()
    documents = [(0, retriever, 2), (1, retriever, 0)]
    outcome = Score(0.9, context_scores=(0.9, 0.2))
    await sink.send(
        [
            scores(trace, outcome, "context_relevance", lane="flagged", documents=documents),
            scores(trace, Skipped("No money", "budget")),
        ]
    )
    assert fake.values(trace.trace_id) == {
        "context_relevance.j.flagged": 0.9,
        "context_relevance_documents.j.flagged": 0.5,
    }
    (listed,) = [each for each in fake.scores() if each["observationId"] == retriever]
    assert listed["comment"].splitlines()[1:] == [
        "Document 1: irrelevant (0.20)",
        "Document 3: relevant (0.90)",
    ]


async def test_a_users_later_thumb_replaces_the_earlier(fake, sink):
    (trace,) = stored(fake)
    votes = [("ann", True), ("bob", True), ("ann", False)]
    await sink.send([Thumb(next(_ids), trace.trace_id, up, who, who, "shop") for who, up in votes])
    assert {each["comment"]: each["value"] for each in fake.scores()} == {"ann": 0, "bob": 1}


async def test_a_partial_reply_costs_only_the_refused_item(fake, sink):
    traces = stored(fake, 16)
    items = [scores(trace, Score(1)) for trace in traces]
    passing_faults = iter(["Queue failed"])
    fake.refuses = lambda s: (
        "Bad" if s["traceId"] == traces[5].trace_id else next(passing_faults, 0)
    )
    rejected = await sink.send(items)
    assert {k: (r.reason, r.missing) for k, r in rejected.items()} == {
        items[5].delivery_id: ("Langfuse refused a score: Bad", False)
    }
    assert len(fake.scores()) == 15
    assert len(posts(fake)) <= 10


async def test_scores_go_in_few_requests_within_the_size_limit(fake, sink):
    items = [scores(trace, Score(1, "长" * 50_000)) for trace in stored(fake, 20)]
    assert await sink.send(items) == {}
    assert len(fake.scores()) == 20
    assert [each.status for each in posts(fake)] == [202] * 4


async def test_no_score_goes_to_a_project_that_lacks_its_trace(fake, langfuse, sink):
    (ours,) = stored(fake)
    foreign = scores(rag_trace(), Score(1, "another tenant's words"), project="other")
    thumb = Thumb(next(_ids), foreign.trace_id, True, None, "more words", "other")
    rejected = await sink.send([foreign, thumb, scores(ours, Score(1))])
    assert {k: r.missing for k, r in rejected.items()} == dict.fromkeys(
        [foreign.delivery_id, thumb.delivery_id], True
    )
    assert [each["traceId"] for each in fake.scores()] == [ours.trace_id]

    before = len(fake.requests)
    assert await LangfuseSink(langfuse, "shop").send([foreign, thumb]) == {}
    assert len(fake.requests) == before


async def test_429_is_waited_out(fake, sink):
    (trace,) = stored(fake)
    fake.limit, fake.window = 1, 0.9
    began = time.time()
    await sink.send([scores(trace, Score(1))])
    assert [each.status for each in posts(fake)] == [429, 202]
    assert posts(fake)[1].time - began >= 1


async def test_an_older_server_is_told_the_version_needed(fake, sink):
    (trace,) = stored(fake)
    fake.version = "4.16.0"
    with pytest.raises(UnavailableError, match=r"4\.16\.0.*4\.59 or later"):
        await sink.send([scores(trace, Score(1))])
    assert not posts(fake)

"""`review` and `labels`, with a real Phoenix and the fake Langfuse."""

import uuid

import pytest

from spanjudge.labels.meaning import read_label
from support.fake_langfuse import FakeLangfuse
from support.folder import PROBE
from support.rag_traces import rag_trace, thumb

TWO_JUDGES = (
    PROBE.replace('["probe"]', '["probe", "harsh"]')
    + """
[evaluator.harsh]
use = "support.probes:probe"
value = 0.1
[sampling.harsh]
attributes = { disputed = "yes" }
"""
)


def annotate(phoenix, target, name, label, **place):
    annotation = {"name": name, "annotator_kind": "HUMAN", "result": {"label": label}} | place
    phoenix.call("POST", f"/v1/{target}_annotations?sync=true", {"data": [annotation]})


def test_turns_are_marked_in_phoenix_and_their_labels_come_back(folder, phoenix):
    project = f"labels-{uuid.uuid4().hex[:8]}"
    folder.env |= {"PHOENIX_COLLECTOR_ENDPOINT": phoenix.url, "PHOENIX_PROJECT_NAME": project}
    folder.configure(TWO_JUDGES)
    disputed = rag_trace(attributes={"disputed": "yes"})
    traces = [disputed, *(rag_trace() for _ in range(4))]
    phoenix.store(project, *traces, thumb(traces[1], True), thumb(traces[1], False))
    folder.run("worker", "--once", "--since", "1h")

    def marks():
        found = phoenix.annotations(project, *traces)
        return {a["span_id"]: a["result"]["label"] for a in found if a["name"] == "review"}

    [pick] = folder.json("review", "--random", "0")
    assert (pick["trace_id"], pick["picked"]) == (disputed.trace_id, "disagreement")
    assert marks() == {disputed.span_id: "pending"}
    offered = phoenix.call("GET", f"/v1/projects/{project}/annotation_configs")["data"]
    assert "faithfulness" in {config["name"] for config in offered}

    annotate(phoenix, "span", "faithfulness", "fail", span_id=disputed.span_id)
    annotate(phoenix, "trace", "Toxic", "yes", trace_id=traces[2].trace_id)
    labels = {label["name"]: label for label in folder.json("labels")}
    assert [(name, each["passed"], each["picked"]) for name, each in sorted(labels.items())] == [
        ("Toxic", None, None),
        ("faithfulness", False, "disagreement"),
        ("user_feedback", False, None),
    ]
    assert len(folder.json("labels")) == 3, "a thumb and its copy in Phoenix are one label"
    scores = labels["faithfulness"]["scores"]
    assert {name: score["passed"] for name, score in scores.items()} == {
        "probe": True,
        "harsh": False,
    }
    assert marks() == {disputed.span_id: "done"}
    kept = folder.query("SELECT trace_id FROM turns WHERE kept")
    assert sorted(kept) == sorted([(disputed.trace_id,), (traces[2].trace_id,)])

    # A labelled turn can still be drawn, or the draw would not be even.
    drawn = folder.json("review", "--random", "3") + folder.json("review", "--random", "3")
    assert sorted(each["trace_id"] for each in drawn) == sorted(t.trace_id for t in traces)
    annotate(phoenix, "span", "faithfulness", "pass", span_id=disputed.span_id)
    [edited] = [each for each in folder.json("labels") if each["name"] == "faithfulness"]
    assert (edited["passed"], edited["picked"]) == (True, "random")

    phoenix.call("DELETE", f"/v1/traces/{disputed.trace_id}")
    folder.run("erase", "--trace", disputed.trace_id)
    [erased] = [each for each in folder.json("labels") if each["name"] == "faithfulness"]
    assert (erased["passed"], erased["category"]) == (True, None)


def test_a_langfuse_queue_is_filled_once_even_after_an_outage(folder):
    folder.configure(PROBE, "[langfuse]\nrequests_per_minute = 60000")
    traces = [rag_trace(age=60) for _ in range(3)]
    with FakeLangfuse() as langfuse:
        folder.env |= langfuse.env
        langfuse.store(*traces)
        folder.run("worker", "--once", "--since", "1h")
        langfuse.down = True
        folder.run("review", "--random", "2", status=3)
        langfuse.down = False
        assert "annotation queue 'spanjudge review'" in folder.run("review").stdout
        queued = sorted(item["objectId"] for item in langfuse.queue_items)
        assert queued == sorted(trace.span_id for trace in traces)

        first = traces[0]
        langfuse.add_score(
            first.trace_id, "faithfulness", "fail", "a1", observationId=first.span_id
        )
        langfuse.add_score(traces[1].trace_id, "user-feedback", True)
        labels = folder.json("labels")
    assert [(e["trace_id"], e["source"], e["kind"], e["passed"]) for e in labels] == [
        (first.trace_id, "langfuse", "annotation", False),
        (traces[1].trace_id, "langfuse", "feedback", True),
    ]


@pytest.mark.parametrize(
    ("name", "value", "category", "expected"),
    [
        ("Answer relevance", None, "Yes", ("answer_relevance", True)),
        ("faithfulness.local", 0.0, "fail", ("faithfulness", False)),
        ("quality", None, "Thumbs down", ("quality", False)),
        ("hallucination", 1.0, "True", ("hallucination", None)),
        ("hallucination", None, "positive", ("hallucination", None)),
        ("faithfulness", 1.0, None, ("faithfulness", None)),
    ],
)
def test_a_label_is_a_verdict_only_where_its_meaning_is_certain(name, value, category, expected):
    said = {"value": value, "category": category, "comment": None}
    label = read_label("phoenix", "1", "annotation", name, time=0, author=None, **said)
    assert (label.name, label.passed) == expected

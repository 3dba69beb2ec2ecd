"""The main job, with nothing faked but the app's own answers."""

import os
import subprocess
import sys

from support.folder import eventually

APP = """
from spanjudge.tracing import generation, instrument, request, retrieval

instrument()

@retrieval
def search(query):
    return ["Parcels are shipped from Leeds.", "Refunds are accepted within 30 days of delivery."]

@request
def ask(question, answer):
    with generation(f"{search(question)}\\n{question}", model="scripted") as step:
        step.answer(answer)
    return answer

for answer in (
    "Refunds are accepted within 30 days of delivery.",
    "Refunds are accepted within 90 days, and every customer gets a free umbrella.",
    "I don't know.",
):
    ask("How long do I have to ask for a refund?", answer)
"""


def test_an_apps_traces_get_the_local_judges_scores_in_phoenix(folder, phoenix, project):
    from phoenix.client import Client

    client = Client(base_url=phoenix.url)
    folder.configure("")
    worker = folder.worker()
    subprocess.run([sys.executable, "-c", APP], env=os.environ | folder.env, check=True)
    folder.settled(results=9)
    assert worker.stop() == 0

    spans = eventually(lambda: client.spans.get_spans(project_identifier=project))
    roots = sorted((s for s in spans if not s["parent_id"]), key=lambda s: s["start_time"])

    def read_back():
        found = client.spans.get_span_annotations(spans=spans, project_identifier=project)
        return {(each["span_id"], each["name"]): each for each in found}

    annotations = read_back()
    faithful, invented, refusal = (
        annotations[root["context"]["span_id"], "faithfulness.local"] for root in roots
    )
    assert len(annotations) == 12
    causes = [annotations[root["context"]["span_id"], "cause.local"]["result"] for root in roots]
    assert causes[1]["label"] in ("contradicts_contexts", "beyond_contexts")
    assert (causes[0]["label"], causes[2]["label"]) == ("fine", "needless_refusal")
    assert (faithful["result"]["label"], invented["result"]["label"]) == ("pass", "fail")
    assert faithful["result"]["score"] > 0.8 > 0.5 > invented["result"]["score"]
    assert "free umbrella" in invented["result"]["explanation"]
    assert (refusal["result"]["label"], refusal["result"]["score"]) == ("refusal", None)

    status = folder.status()
    assert {each["version"] for each in status["metrics"]} == {faithful["metadata"]["version"]}
    assert (status["seen"], status["scored"], status["failed"], status["undelivered"]) == (
        3,
        7,
        0,
        0,
    )

    retriever = next(span for span in spans if span["span_kind"] == "RETRIEVER")
    documents = phoenix.document_annotations(retriever["context"]["span_id"])
    assert sorted(
        (each["documentPosition"], each["name"], each["label"])
        for each in documents["documentEvaluations"]
    ) == [(0, "context_relevance.local", "irrelevant"), (1, "context_relevance.local", "relevant")]
    assert documents["documentRetrievalMetrics"] == [{"precision": 0.5}]

    assert folder.json("worker", "--once", "--since", "all") == []
    assert read_back() == annotations
    # The second run lets the drift watch catch up on the scores, which changes no count.
    assert folder.status() | {"drift": None} == status | {"drift": None}

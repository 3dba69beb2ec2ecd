"""One app run and its scores, checked through Langfuse's API: in the fake, or in a live server."""

import json
import os
import subprocess
import sys
from contextlib import closing

import httpx
from langfuse.api.client import LangfuseAPI

from support.folder import eventually

QUESTION, ANSWER = "退款 window?", "Refunds are accepted within 30 days."
# Longer than the 200 characters at which Langfuse cuts metadata.
DOCUMENTS = ["Shipping takes three days. " * 12 + "Parcels are insured.", ANSWER]
APP = f"""
from spanjudge.tracing import *
instrument(environment="Staging", app_version="7", instrumentors=False)
with request({QUESTION!r}, session="s1", user="ann", tags=["beta"]) as turn:
    with retrieval({QUESTION!r}) as step:
        step.documents({DOCUMENTS!r})
    prompt = [
        {{"role": "system", "content": "\\n".join({DOCUMENTS!r})}},
        {{"role": "user", "content": {QUESTION!r}}},
    ]
    with generation(prompt, model="small") as call:
        call.answer({ANSWER!r}, prompt_tokens=90, completion_tokens=10)
    turn.answer({ANSWER!r})
feedback(turn.trace_id, True, "Thanks", user="ann")
assert flush(20)
print(turn.trace_id)
"""


def run_app(env, script=APP):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def check_trace(env, trace_id, seconds=40, pause=lambda: None):
    """Wait for the scores of `APP` under the probe evaluator. Returns their values by name."""

    def scored():
        pause()
        scores = api.scores.get_many(trace_id=trace_id, fields="details,subject").data
        return len(scores) >= 5 and scores

    with closing(httpx.Client()) as http:
        api = LangfuseAPI(
            base_url=env["LANGFUSE_BASE_URL"],
            username=env["LANGFUSE_PUBLIC_KEY"],
            password=env["LANGFUSE_SECRET_KEY"],
            httpx_client=http,
        )
        scores = eventually(scored, seconds)
        fields = "basic,io,model,usage,trace_context"
        spans = {
            o.type: o for o in api.observations.get_many(trace_id=trace_id, fields=fields).data
        }

    assert spans.keys() == {"CHAIN", "RETRIEVER", "GENERATION"}
    for span in spans.values():
        shown = span.session_id, span.user_id, span.tags, span.environment, span.version
        assert shown == ("s1", "ann", ["beta"], "staging", "7")
    assert [each["content"] for each in json.loads(spans["RETRIEVER"].output)] == DOCUMENTS
    call = spans["GENERATION"]
    assert (call.model, call.usage_details["input"], call.usage_details["output"]) == (
        "small",
        90,
        10,
    )
    assert json.loads(call.input)[-1] == {"role": "user", "content": QUESTION}

    root, retriever = spans["CHAIN"].id, spans["RETRIEVER"].id
    assert sorted((s.name, s.data_type, s.subject.id, s.environment) for s in scores) == [
        ("cause.probe", "CATEGORICAL", root, "staging"),
        ("context_relevance.probe", "NUMERIC", root, "staging"),
        ("context_relevance_documents.probe", "NUMERIC", retriever, "staging"),
        ("faithfulness.probe", "NUMERIC", root, "staging"),
        ("user_feedback", "BOOLEAN", trace_id, "staging"),
    ]
    by_name = {score.name: score for score in scores}
    assert by_name["faithfulness.probe"].comment == f"Checked: {ANSWER}"
    assert by_name["faithfulness.probe"].value == 0.75
    assert by_name["context_relevance_documents.probe"].value == 0.5
    assert (by_name["user_feedback"].value, by_name["user_feedback"].comment) == (True, "Thanks")
    return {name: score.value for name, score in by_name.items()}

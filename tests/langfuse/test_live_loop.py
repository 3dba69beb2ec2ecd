"""An app, a worker and the backends, each in a process of its own."""

import os
import time
import uuid
from types import SimpleNamespace

import pytest

from support.fake_langfuse import SECRET_KEY
from support.fake_langfuse_checks import check_trace, run_app
from support.folder import PROBE, eventually
from support.rag_traces import rag_trace

FAST = "[langfuse]\nrequests_per_minute = 600"
# Names of their own, so that the keys of a production project are never used by accident.
LIVE = {
    f"LANGFUSE_{name}": os.environ.get(f"TEST_LANGFUSE_{name}")
    for name in ("BASE_URL", "PUBLIC_KEY", "SECRET_KEY")
}


def test_langfuse_alone(folder, fake):
    folder.env |= fake.env
    folder.configure(PROBE, FAST)
    older = rag_trace("older?", age=60)
    fake.store(older)
    worker = folder.worker()
    check_trace(fake.env, run_app(fake.env))
    assert worker.stop() == 0
    assert not fake.scores(older.trace_id), "a new worker starts at the present"
    assert "Phoenix" not in worker.log.read_text()
    assert SECRET_KEY not in worker.log.read_text()

    theirs = rag_trace("theirs?", age=60)
    fake.store(theirs)
    fake.add_score(theirs.trace_id, "faithfulness.probe", 0.125, observationId=theirs.span_id)
    folder.run("worker", "--once", "--since", "1h")
    assert fake.values(older.trace_id)["faithfulness.probe"] == 0.75
    assert fake.values(theirs.trace_id)["faithfulness.probe"] == 0.125
    assert fake.values(theirs.trace_id)["context_relevance.probe"] == 0.9

    checks = {line["check"]: line for line in folder.json("doctor")}
    assert "Phoenix" not in checks
    assert checks["Langfuse"]["status"] == "ok"
    assert "3 turns" in checks["Langfuse"]["detail"]


def test_both_get_the_same_scores_and_an_outage_holds_up_only_its_own(folder, fake, phoenix):
    project = f"test-{uuid.uuid4().hex[:8]}"
    folder.env |= fake.env | {
        "PHOENIX_COLLECTOR_ENDPOINT": phoenix.url,
        "PHOENIX_PROJECT_NAME": project,
    }
    folder.configure(PROBE, FAST)
    worker = folder.worker()
    trace_id = run_app(folder.env)
    values = check_trace(fake.env, trace_id)
    (root,) = [o["id"] for o in fake.observations.values() if o["type"] == "CHAIN"]
    annotations = eventually(lambda: phoenix.annotations(project, SimpleNamespace(span_id=root)))
    in_phoenix = {a["name"]: a["result"]["score"] or a["result"]["label"] for a in annotations}
    assert len(in_phoenix) == 3
    assert in_phoenix.items() <= values.items()
    assert not any("fromStartTime" in each.query for each in fake.requests), "Phoenix is tailed"
    assert worker.stop() == 0

    during = rag_trace("during?")
    fake.store(during)
    fake.down = True
    phoenix.store(project, during)
    assert "Langfuse" in folder.run("worker", "--once", status=3).stderr
    assert phoenix.scores(project, during)["faithfulness.probe"] == 0.75
    fake.down = False
    folder.run("worker", "--once")
    assert fake.values(during.trace_id)["faithfulness.probe"] == 0.75
    assert folder.judged().count("during?") == 1


@pytest.mark.skipif(not all(LIVE.values()), reason="needs the three TEST_LANGFUSE_* variables")
def test_a_live_langfuse(folder):
    folder.env |= LIVE
    folder.configure(PROBE)
    folder.worker()
    # Scores can take ten minutes to show in the API.
    check_trace(LIVE, run_app(LIVE), seconds=900, pause=lambda: time.sleep(20))

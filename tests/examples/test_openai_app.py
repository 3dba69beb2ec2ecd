import json
import os
import subprocess
import sys
from pathlib import Path

from support.otlp_sink import OtlpSink

EXAMPLE = Path(__file__).parents[2] / "examples" / "openai_app.py"
REPLY = {
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Thirty days."}}],
    "usage": {"prompt_tokens": 40, "completion_tokens": 3, "total_tokens": 43},
}


def test_one_question_gives_one_whole_trace():
    with OtlpSink() as sink, OtlpSink() as model:
        model.reply = lambda post: (
            200,
            {"content-type": "application/json"},
            json.dumps(REPLY).encode(),
        )
        environment = {
            "PATH": os.environ["PATH"],
            "PHOENIX_COLLECTOR_ENDPOINT": sink.url,
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "none",
            "OPENAI_MODEL": "small",
        }
        done = subprocess.run(
            [sys.executable, EXAMPLE, "Can I return a bike?"],
            env=environment,
            capture_output=True,
            text=True,
            timeout=90,
        )

    assert (done.stdout, done.stderr) == ("Thirty days.\n", "")
    assert [span.kind for span in sink.spans] == ["RETRIEVER", "LLM", "CHAIN"]
    found, call, root = sink.spans
    assert found.parent_id == call.parent_id == root.span_id
    assert found.documents(field="id") == ["returns"]
    assert root.attributes["input.value"] == "Can I return a bike?"
    assert root.attributes["output.value"] == call.attributes["output.value"] == "Thirty days."
    sent = json.loads(model.posts[0].body)["messages"][0]["content"]
    assert call.attributes["llm.input_messages.0.message.content"] == sent
    assert found.documents()[0] in sent
    assert call.attributes["llm.model_name"] == "small"
    assert call.attributes["llm.token_count.total"] == 43

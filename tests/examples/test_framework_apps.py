"""The framework examples, run as a user would, with the real instrumentors and a scripted model."""

import subprocess
import sys
from pathlib import Path

import pytest

from spanjudge.evaluation.extraction import extract_turns
from spanjudge.otlp.decode import decode_protobuf
from support.otlp_sink import OtlpSink
from support.scripted_chat import scripted_chat

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
def test_the_example_gives_one_turn_with_what_its_model_saw(framework, tmp_path):
    with scripted_chat() as model, OtlpSink() as sink:
        model.say("Yes, for free.")
        printed = subprocess.check_output(
            [sys.executable, EXAMPLES / f"{framework}_app.py", "Can I bring my bicycle?"],
            env={
                "OPENAI_API_KEY": "none",
                "OPENAI_BASE_URL": model.url,
                "PHOENIX_COLLECTOR_ENDPOINT": sink.url,
            },
            cwd=tmp_path,
            text=True,
            timeout=120,
        )
    spans = [span for post in sink.posts for span in decode_protobuf(post.body)]
    (turn,) = extract_turns(spans)
    assert (turn.question, turn.answer) == ("Can I bring my bicycle?", "Yes, for free.")
    assert printed == "Yes, for free.\n"
    assert turn.origin.attributes["openinference.project.name"] == f"{framework}-example"
    (sent,) = model.requests
    assert len(turn.contexts) == 2
    for context in turn.contexts:
        assert context.text in str(sent["messages"])
        assert context.header == f"source: {context.metadata['source']}"

"""Traces captured from the real instrumentors, where the `shared` folder is present."""

from pathlib import Path

import pytest

from spanjudge.evaluation import Turn
from spanjudge.otlp.decode import read_spans
from support.recording import from_every_source

TRACES = Path(__file__).parents[3] / "shared" / "traces"
EXPECTED = {
    "langchain_50docs_default_limit": ["dropped_attributes"],
    "langchain_history": [["d1", "d0", "d2"]],
    "langchain_lcel": [["d0", "d1", "d2"]],
    "langchain_no_root": ["no_answer", "no_retrieval"],
    "langchain_rerank": [["d2"]],
    "llamaindex_50docs_default_limit": ["dropped_attributes"],
    "llamaindex_postprocessor": [["d2"]],
    "llamaindex_query": [["d1", "d3", "d2"]],
    "llamaindex_stream": [["d1", "d3", "d2"]],
    "manual_50docs_default_limit": ["dropped_attributes"],
    "manual_openai": [["d0", "d1"]],
    "openai_plain": ["no_retrieval", "no_retrieval"],
    "openai_stream": ["no_retrieval"],
    "openai_stream_abandoned": ["abandoned_stream"],
}


@pytest.mark.skipif(not TRACES.is_dir(), reason="needs the shared folder")
@pytest.mark.parametrize("name", EXPECTED)
def test_capture(name):
    found = from_every_source(read_spans(TRACES / f"{name}.json"))
    assert [
        [context.id for context in item.contexts] if isinstance(item, Turn) else item.code
        for item in found
    ] == EXPECTED[name]
    for turn in (item for item in found if isinstance(item, Turn)):
        assert (turn.question == "And for sale items?") == bool(turn.history)
        assert turn.answer == "Refunds are accepted within 30 days."
        assert all(bool(context.header) == ("llama" in name) for context in turn.contexts)

from datetime import UTC, datetime

import pytest
from langfuse.api import ObservationV2
from langfuse.api.core.pydantic_utilities import parse_obj_as

from spanjudge.evaluation import Turn
from spanjudge.evaluation.extraction import extract_turns
from spanjudge.langfuse.observations import EXPANDED, as_span
from spanjudge.tracing._backends import Langfuse
from spanjudge.tracing._encoding import encode
from support.fake_langfuse_spans import observations, with_cut_metadata
from support.recording import Recorder, said
from support.scripted_chat import scripted_chat


class AlsoThroughLangfuse(Recorder):
    """Every recorded app must give the same turns when its spans are read back from Langfuse."""

    def found(self, mapping=None):
        found = super().found(mapping)
        finished = [(span, span.resource) for span in self.exporter.get_finished_spans()]
        rows = observations(encode(finished, Langfuse("http://127.0.0.1")))
        # Scripted steps run so fast that they would tie in Langfuse's milliseconds.
        times = {
            f"{span.context.span_id:016x}": {
                "startTime": datetime.fromtimestamp(span.start_time / 1e9, UTC).isoformat(),
                "endTime": datetime.fromtimestamp(span.end_time / 1e9, UTC).isoformat(),
            }
            for span, _ in finished
        }
        rows = [row | times[row["id"]] for row in rows]
        rows = [parse_obj_as(ObservationV2, with_cut_metadata(row, EXPANDED)) for row in rows]
        read_back = extract_turns(map(as_span, rows), mapping)
        assert list(map(_essence, read_back)) == list(map(_essence, found))
        return found


def _essence(item):
    if not isinstance(item, Turn):
        return item.code
    seen = [(context.seen, context.id, context.span_id) for context in item.contexts]
    return said(item), seen, item.history, item.query, item.origin.span_id


@pytest.fixture(scope="module")
def model():
    with scripted_chat() as server:
        yield server


@pytest.fixture
def record():
    """Starts a recorder for some instrumentors, and switches them off after the test."""
    active = []

    def start(*instrumentors, config=None, **limits):
        recorder = AlsoThroughLangfuse(**limits)
        for instrumentor in active:
            instrumentor.uninstrument()
        active[:] = instrumentors
        for instrumentor in instrumentors:
            instrumentor.instrument(tracer_provider=recorder.provider, config=config)
        return recorder

    yield start
    for instrumentor in active:
        instrumentor.uninstrument()

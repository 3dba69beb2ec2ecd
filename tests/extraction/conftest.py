import pytest

from support.recording import Recorder
from support.scripted_chat import scripted_chat


@pytest.fixture(scope="module")
def model():
    with scripted_chat() as server:
        yield server


@pytest.fixture
def record():
    """Starts a recorder for some instrumentors, and switches them off after the test."""
    active = []

    def start(*instrumentors, config=None, **limits):
        recorder = Recorder(**limits)
        for instrumentor in active:
            instrumentor.uninstrument()
        active[:] = instrumentors
        for instrumentor in instrumentors:
            instrumentor.instrument(tracer_provider=recorder.provider, config=config)
        return recorder

    yield start
    for instrumentor in active:
        instrumentor.uninstrument()

import logging
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from spanjudge.tracing import instrument, shutdown
from support.otlp_sink import OtlpSink


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PHOENIX_", "OTEL_", "OPENINFERENCE_", "LANGFUSE_", "SPANJUDGE_")):
            monkeypatch.delenv(name)
    shutdown(0)
    yield
    shutdown(0)


@pytest.fixture(autouse=True)
def _no_hidden_faults(request, caplog):
    """Tracing logs its own bugs where other code would raise, so the tests must look."""
    yield
    if "faults_expected" not in request.fixturenames:
        records = caplog.get_records("call")
        assert not [r.getMessage() for r in records if r.exc_info or r.levelno >= logging.ERROR]


@pytest.fixture
def faults_expected(caplog):
    return caplog


@pytest.fixture
def sink():
    with OtlpSink() as server:
        yield server


@pytest.fixture
def other_sink():
    with OtlpSink() as server:
        yield server


@pytest.fixture
def provider():
    """An app's plain SDK provider. The global one can be set only once, so it needs a process."""
    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def start(sink, provider):
    def start(project=None, **arguments):
        defaults = {"endpoint": sink.url, "instrumentors": False, "tracer_provider": provider}
        return instrument(project, **defaults | arguments)

    return start


@pytest.fixture
def traced(start, sink):
    start()
    return sink


@pytest.fixture
def run_app(sink, other_sink):
    """Run a script in a new process, with URL and OTHER set to the two sinks."""

    def run(script, **environment):
        prelude = (
            f"URL, OTHER = {sink.url!r}, {other_sink.url!r}\nfrom spanjudge.tracing import *\n"
        )
        done = subprocess.run(
            [sys.executable, "-c", prelude + textwrap.dedent(script)],
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | environment,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run

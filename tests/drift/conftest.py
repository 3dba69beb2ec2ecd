import time
from contextlib import closing

import pytest

from support.alert_sink import AlertSink
from support.drift_lab import Lab


@pytest.fixture
def sink():
    with AlertSink() as sink:
        yield sink


@pytest.fixture
def wait(monkeypatch):
    """Puts the clock forward by so many seconds."""

    def wait(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return wait


@pytest.fixture
def lab(sink, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab = Lab(sink.url)
    with closing(lab.database):
        yield lab

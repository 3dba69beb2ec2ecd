import json
import signal
import sys

import pytest
from typer.testing import CliRunner

from spanjudge.cli.app import app
from support.folder import NO_PHOENIX
from support.word_judge import WORD_JUDGE


class Commands:
    """Runs them in this process, which spares each a second of imports."""

    def __call__(self, *arguments, status=0):
        done = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    def json(self, *arguments, **options):
        return list(map(json.loads, self(*arguments, "--json", **options).stdout.splitlines()))


@pytest.fixture
def spanjudge(folder, monkeypatch):
    folder.configure(WORD_JUDGE, NO_PHOENIX)
    monkeypatch.chdir(folder.path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return Commands()

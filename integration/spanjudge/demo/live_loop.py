"""The demo's three processes: this one is the app, and it starts Phoenix and a worker."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from spanjudge.evaluation.errors import UnavailableError
from spanjudge.evaluation.results import Judgement
from spanjudge.phoenix.embedded import EmbeddedPhoenix, embedded_phoenix
from spanjudge.processes import child
from spanjudge.settings import Settings, make_state_folder
from spanjudge.store import heartbeats, results
from spanjudge.store.database import Database
from spanjudge.tracing import instrument

from . import PROJECT
from .app import App
from .material import Passage
from .models import Model

_FOREIGN = ("PHOENIX_", "LANGFUSE_", "OTEL_", "OPENINFERENCE_", "SPANJUDGE_", "DBOS_")
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class LiveLoop:
    phoenix: EmbeddedPhoenix
    app: App
    database: Database
    worker: subprocess.Popen[bytes]

    def run(
        self, questions: Sequence[str], seconds: float
    ) -> Iterator[tuple[int, list[Judgement]]]:
        """Ask until the questions or the seconds run out, then wait for the last scores.

        Yields how many were asked so far, and what has newly reached Phoenix.
        """
        waiting: set[str] = set()
        asked, deadline = 0, 0.0
        last_call = time.monotonic() + seconds
        while (asking := asked < len(questions) and time.monotonic() < last_call) or waiting:
            if asking:
                waiting.add(self.app.ask(questions[asked])[0])
                asked += 1
                deadline = time.monotonic() + _PATIENCE_SECONDS
            else:
                time.sleep(0.2)
            with self.database.reading() as connection:
                finished = results.finished_traces(connection, waiting)
                judgements = results.judgements(connection, finished)
            waiting -= finished
            if finished:
                deadline = time.monotonic() + _PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                raise UnavailableError("Scores stopped coming. See .spanjudge/demo-worker.log.")
            self.check_alive()
            yield asked, judgements

    def check_alive(self) -> None:
        self.phoenix.check_alive()
        if self.worker.poll() is not None:
            raise UnavailableError("The worker stopped.")


@contextmanager
def live_loop(
    passages: Sequence[Passage], load_model: Callable[[], Model], port: int
) -> Iterator[LiveLoop]:
    # The environment's backends and keys may be production's.
    for name in [name for name in os.environ if name.startswith(_FOREIGN)]:
        del os.environ[name]
    began = time.time()
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(Settings())))
        phoenix = stack.enter_context(embedded_phoenix(make_state_folder(), port))
        worker = stack.enter_context(
            child("spanjudge.demo.worker", phoenix.url, log=None, env=os.environ)
        )
        loop = LiveLoop(phoenix, App(passages, load_model()), database, worker)
        phoenix.wait_until_ready()
        # A new worker starts at the present, and may first have to download its models.
        while not _is_watched(database, began):
            loop.check_alive()
            time.sleep(0.2)
        instrument(PROJECT, endpoint=phoenix.url, instrumentors=False)
        yield loop


def _is_watched(database: Database, since: float) -> bool:
    with database.reading() as connection:
        plans = heartbeats.plans(connection, time.time() - since)
    return any(PROJECT in plan["projects"] for plan in plans)

"""A release that serves a stale index, shipped to the demo's app under the worker's eyes."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.results import Judgement
from spanjudge.stats.offsets import LEAST_ANCHORS
from spanjudge.store import incidents, watches
from spanjudge.store.incidents import Incident
from spanjudge.tracing import instrument

from . import PROJECT
from .app import App
from .live_loop import LiveLoop
from .material import Passage
from .models import Model, Reply

QUESTIONS = 18
"""Each costs two generated answers, one for either index, and those take most of the time."""
_BATCH = 10
_MOST_TURNS = 200
_SNAPSHOT_SHARE = 0.15
_CHECK_SECONDS = 120


class CachedModel:
    """Answers a prompt that it has seen from memory, as the cache of a busy help desk would."""

    def __init__(self, model: Model) -> None:
        self.name = model.name
        self._model = model
        self._replies: dict[str, Reply] = {}

    def reply(self, messages: list[dict[str, str]]) -> Reply:
        if (prompt := repr(messages)) not in self._replies:
            self._replies[prompt] = self._model.reply(messages)
        return self._replies[prompt]


def check_material(passages: Sequence[Passage], questions: Sequence[str]) -> None:
    if min(len(passages), len(set(questions))) < LEAST_ANCHORS:
        raise InputError(f"--drift needs at least {LEAST_ANCHORS} passages and as many questions.")


class BadRelease:
    """Nothing here tells the worker anything. It sees traces, and has its default settings."""

    def __init__(
        self,
        loop: LiveLoop,
        passages: Sequence[Passage],
        questions: Sequence[str],
        model: Model,
        on_judgements: Callable[[list[Judgement]], None],
    ) -> None:
        self._loop = loop
        self._passages = passages
        self._model = model
        self._on_judgements = on_judgements
        self._traffic = self._batches(questions)
        with loop.database.writing() as connection:  # what an earlier demo left
            watches.lock(connection)
            for key in watches.summaries(connection, [PROJECT]):
                watches.remove(connection, key)
            for incident in incidents.active(connection):
                if incident.project == PROJECT:
                    incidents.close(connection, incident, "retired")
        self.began = time.time()

    def learn(self) -> int:
        """Serve the good release until every metric has a baseline. Returns how many turns."""
        return self._serve("1.0.0", self._passages, self._has_learned, math.inf)

    def ship(self) -> tuple[int, Incident | None]:
        """Serve the first sections' snapshot of the index, from before the rest was written."""
        snapshot = self._passages[: math.ceil(_SNAPSHOT_SHARE * len(self._passages))]
        turns = self._serve(
            "1.1.0", snapshot, lambda: self._is_checking() or bool(self._incident()), math.inf
        )
        return turns, self._settled_incident()

    def roll_back(self, deadline: float) -> tuple[int, Incident | None]:
        def is_over() -> bool:
            incident = self._incident()
            return self._is_checking() or bool(incident and incident.ending)

        return self._serve("1.0.0", self._passages, is_over, deadline), self._settled_incident()

    def _serve(
        self, version: str, index: Sequence[Passage], done: Callable[[], bool], deadline: float
    ) -> int:
        instrument(app_version=version)
        loop, turns = replace(self._loop, app=App(index, self._model)), 0
        while turns < _MOST_TURNS and time.monotonic() < deadline and not done():
            for _, judgements in loop.run(next(self._traffic), math.inf):
                self._on_judgements(judgements)
            turns += _BATCH
        return turns

    def _batches(self, questions: Sequence[str]) -> Iterator[list[str]]:
        users = random.Random(0)
        rounds = chain.from_iterable(users.sample(questions, len(questions)) for _ in count())
        while True:
            yield list(islice(rounds, _BATCH))

    def _has_learned(self) -> bool:
        with self._loop.database.reading() as connection:
            summaries = watches.summaries(connection, [PROJECT]).values()
        streams = [stream for summary in summaries for stream in summary.streams.values()]
        return bool(streams) and all(not stream.lacking for stream in streams)

    def _is_checking(self) -> bool:
        with self._loop.database.reading() as connection:
            return any(checking for checking, _ in watches.schedule(connection, [PROJECT]).values())

    def _settled_incident(self) -> Incident | None:
        deadline = time.monotonic() + _CHECK_SECONDS
        while self._is_checking() and time.monotonic() < deadline:
            self._loop.check_alive()
            time.sleep(0.2)
        return self._incident()

    def _incident(self) -> Incident | None:
        with self._loop.database.reading() as connection:
            found = incidents.history(connection, [PROJECT], 20)
        return next(
            (i for i in found if i.opened_at > self.began and i.worse and i.movements), None
        )

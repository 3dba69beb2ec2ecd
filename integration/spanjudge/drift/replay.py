"""A file of scores through the detector that the worker runs."""

import gc
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.files import BadRow, Row, read_table, to_bool, to_number, to_text, to_time
from spanjudge.evaluation.files.tables import refuse_misspelt
from spanjudge.stats.causes import Case, find_suspects
from spanjudge.stats.change import Detector
from spanjudge.stats.findings import REFUSAL_RATE, Change
from spanjudge.store.incidents import Incident, Movement
from spanjudge.store.observations import Key

from .cases import release_labels
from .series import Series, points_of
from .watch import summarise

_COLUMNS = {
    "time": ("timestamp", "start_time", "created_at", "datetime", "date"),
    "value": ("score",),
    "metric": ("metric_name", "annotation_name", "name"),
    "session": ("session_id", "conversation_id"),
    "status": (),
    "evaluator": (),
    "evaluator_version": (),
    "project": (),
    "environment": (),
}
_NAMING = (*Key._fields, "evaluator_version", "metric")
_PLAIN_NUMBER = re.compile(r"\d{1,8}(\.\d+)?")
"""Too small for seconds since 1970: a step, or seconds from some start."""
_UNSCORED = {"failed", "error", "errored", "skipped"}
_REFUSALS = re.compile(r"refusal[\W_]*rate")
_LARGEST = 1e12
_STREAMS = 1000
_COMPARED = 300
_NO_CAUSE = "A file holds no turns to judge again, so the judge is not ruled out."

_Score = tuple[float, float, str | None, Row]


@dataclass
class Alert:
    incident: Incident
    row: int
    """Counted from 0, among the file's rows."""
    began_row: int
    ended_row: int | None = None


@dataclass
class Replay:
    series: list[Series] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    problems: list[BadRow] = field(default_factory=list)
    unscored: int = 0
    """Rows without a score, which are never taken for a number."""


def replay(path: Path, budget: float) -> Replay:
    result = Replay()
    with _no_garbage_collection():
        streams = _read(path, result)
        _put_in_order(streams.values())
    for (key, version, metric), scores in sorted(streams.items()):
        times, values = (np.array([score[n] for score in scores]) for n in (0, 1))
        detector = Detector(metric != REFUSAL_RATE)
        changes = detector.feed(
            values, times, [score[2] for score in scores], budget / len(streams)
        )
        alerts = list(_alerts(key, metric, scores, changes))
        points = points_of(times, values, [version] * len(values))
        scope = ", ".join(filter(None, [str(key), version]))
        series = Series(
            scope, metric, points, summarise(detector), [each.incident for each in alerts]
        )
        result.series.append(series)
        result.alerts += alerts
    result.alerts.sort(key=lambda alert: (alert.incident.noticed, alert.row))
    for number, alert in enumerate(result.alerts, 1):
        alert.incident.id = number
    return result


def _read(path: Path, result: Replay) -> dict[tuple[Key, str, str], list[_Score]]:
    table = read_table(path, _COLUMNS, ["time", "value"])
    refuse_misspelt(table, str(path), _COLUMNS, "metric", "session")
    result.problems += table.problems
    streams: dict[tuple[str, ...], list[_Score]] = defaultdict(list)
    for row in table.rows:
        cells = row.values
        try:
            unscored = str(cells.get("status")).strip().casefold() in _UNSCORED
            value = None if unscored else _value(cells.get("value"))
            if value is None:
                result.unscored += 1
                continue
            score = (_time(cells.get("time")), value, _name(cells.get("session")) or None, row)
            if cells.get(
                "evaluator"
            ):  # as `--json` prints it; by itself `version` may be the app's
                cells.setdefault("evaluator_version", row.extra.pop("version", None))
            streams[tuple(map(_name, map(cells.get, _NAMING)))].append(score)
        except InputError as error:
            result.problems.append(row.problem(error))
    if not streams:
        raise InputError(
            result.problems[0].message if result.problems else f"{path} holds no score."
        )
    if len(streams) > _STREAMS:
        raise InputError(f"{path} names {len(streams):,} streams; the limit is {_STREAMS:,}.")
    merged: dict[tuple[Key, str, str], list[_Score]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for (evaluator, project, environment, version, metric), scores in streams.items():
        plain = unicodedata.normalize("NFKC", metric).casefold()
        name = REFUSAL_RATE if _REFUSALS.fullmatch(plain) else spellings.setdefault(plain, metric)
        merged[Key(evaluator, project, environment), version, name or "value"] += scores
    return merged


def _put_in_order(streams: Collection[list[_Score]]) -> None:
    """By time. Rows with the same time, such as a bare date, go the way that the file runs."""
    for scores in streams:
        scores.sort(key=lambda score: score[3].number)
    steps = sum(np.sign(np.diff([score[0] for score in scores])).sum() for scores in streams)
    for scores in streams:
        if steps < 0:
            scores.reverse()
        scores.sort(key=lambda score: score[0])


def _name(cell: Any) -> str:
    return "" if cell is None else to_text(cell).strip()


def _value(cell: Any) -> float | None:
    try:
        number = cell if isinstance(cell, float) else to_number(cell)
    except InputError:
        try:
            return float(bool(to_bool(cell)))
        except InputError:
            raise InputError(f"the value {str(cell)[:40]!r} is not a number.") from None
    if number is not None and abs(number) > _LARGEST:
        raise InputError(f"the value {number:g} is too large for a score.")
    return number


def _time(cell: Any) -> float:
    if _PLAIN_NUMBER.fullmatch(text := _name(cell)):
        return float(text)
    if text.isdecimal() and len(text) in (
        16,
        19,
    ):  # micro- or nanoseconds, as trace stores have them
        return int(text[:16]) / 1e6
    if not (time := to_time(text)):
        raise InputError("it has no time.")
    return time.timestamp()


def _alerts(
    key: Key, metric: str, scores: Sequence[_Score], changes: Sequence[Change]
) -> Iterator[Alert]:
    def row(index: int) -> int:
        return scores[index][3].number - 1

    def cases(start: int, stop: int) -> list[Case]:
        return [
            Case({metric: value}, session=session, labels=frozenset(release_labels(own.extra)))
            for _, value, session, own in scores[max(start, stop - _COMPARED, 0) : stop]
        ]

    # Alarms and their endings take turns.
    for alarm, ending in zip(changes[::2], [*changes[1::2], None], strict=False):
        compared = cases(0, alarm.start), cases(alarm.start, alarm.index + 1)
        incident = Incident(
            kind="quality",
            **key._asdict(),
            metric=metric,
            worse=alarm.worse,
            began=alarm.began,
            noticed=alarm.time,
            opened_at=alarm.time,
            movements=[Movement.of(key.evaluator, metric, alarm)],
            evidence=[_NO_CAUSE],
            suspects=find_suspects(*compared, metric, alarm.worse),
        )
        if ending:
            incident.closed_at = ending.time
            incident.ending = "settled" if ending.kind == "settled" else "recovered"
            incident.movements[0].end(ending.after)
        yield Alert(
            incident, row(alarm.index), row(alarm.start), row(ending.index) if ending else None
        )


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A million rows hold no cycles, and looking for some would take a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

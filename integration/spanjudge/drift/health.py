"""Alerts about the scoring itself. A silent worker must not look like a healthy app."""

import time
from collections.abc import Collection

from sqlalchemy import Connection

from spanjudge.settings import Settings
from spanjudge.store import anchors, incidents, stalls, watches
from spanjudge.store.observations import Key
from spanjudge.store.watches import Summary

from .ledger import Ledger
from .watch import ATTEMPTS

_HOUR, _DAY = 3600, 86_400
_UNSCORED_TURNS = 50


def examine(
    connection: Connection,
    projects: Collection[str],
    evaluators: Collection[str],
    settings: Settings,
) -> None:
    watches.lock(connection)
    channels, now = settings.alerts.channels, time.time()
    patience = settings.drift.stall_minutes * 60
    # Of every project, since one that was renamed or given up has no worker left.
    for key, summary in watches.summaries(connection).items():
        if summary.last_at and summary.last_at < now - anchors.KEPT_SECONDS:
            _retire(connection, key)
        elif key.project in projects and key.evaluator in evaluators:
            _examine_watch(Ledger(connection, key, channels), summary, settings, now)
    for project in projects:
        for evaluator in evaluators:
            since = stalls.waiting_since(connection, project, evaluator) or now
            Ledger(connection, Key(evaluator, project, ""), channels).condition(
                "backlog",
                _overdue(now - since, patience),
                f"A turn has waited {_span(now - since)} for its judge.",
                since,
            )
        since = stalls.undelivered_since(connection, project) or now
        lost = stalls.undeliverable_lately(connection, project)
        trouble = f"Scores have waited {_span(now - since)} for a backend."
        if lost >= ATTEMPTS:
            trouble = f"A backend has refused {lost:,} scores for good."
        Ledger(connection, Key("", project, ""), channels).condition(
            "delivery",
            lost >= ATTEMPTS or _overdue(now - since, patience),
            f"{trouble} `spanjudge status` says why.",
            since,
        )
    incidents.drop_stale_notices(connection)
    if set(evaluators) == {"local"}:  # it spends nothing, and may not know the others' cap
        return
    cap = settings.budget
    Ledger(connection, Key("", "", ""), channels).condition(
        "budget",
        stalls.cap_spent(connection, cap),
        f"Today's cap of {cap.max_calls:,} calls and {cap.max_tokens:,} tokens is spent. "
        "No paid judge scores anything until midnight UTC.",
        now,
    )


def _examine_watch(ledger: Ledger, summary: Summary, settings: Settings, now: float) -> None:
    failed, tried = sum(summary.attempts), len(summary.attempts)
    ledger.condition(
        "failing",
        True if failed >= ATTEMPTS / 2 else False if failed <= ATTEMPTS / 10 else None,
        f"The judge failed on {failed} of the last {tried} turns. `spanjudge status` says why.",
        summary.last_at,
    )
    for metric, stream in summary.streams.items():
        count, code = summary.unscored.get(metric, (0, ""))
        evidence = f"The last {count:,} turns were all skipped, the latest as {code}."
        # A metric that never had a baseline may simply not apply to this app.
        holds = count >= _UNSCORED_TURNS and not stream.lacking
        ledger.condition("stopped", holds, evidence, summary.last_at, metric)
    quiet = now - summary.last_at
    if minutes := settings.drift.silence_minutes:
        too_long = quiet > 60 * minutes
    else:
        # Nights and weekends are quiet, so the limit goes by the pauses seen so far.
        least = _HOUR if summary.last_at - summary.first_at > 7 * _DAY else _DAY
        too_long = summary.learned and quiet > min(max(2 * summary.longest_gap, least), 4 * _DAY)
    evidence = f"No turn has been judged for {_span(quiet)}."
    ledger.condition("stopped", too_long and summary.last_at > 0, evidence, summary.last_at)


def _overdue(waited: float, patience: float) -> bool | None:
    return True if waited > patience else False if waited < patience / 2 else None


def _retire(connection: Connection, key: Key) -> None:
    watches.remove(connection, key)
    for incident in incidents.active(connection):
        if incident.key == key:
            incidents.close(connection, incident, "retired")


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * _HOUR else f"{seconds / _HOUR:.0f} hours"

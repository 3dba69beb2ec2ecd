"""`spanjudge drift`."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from rich.table import Table

from spanjudge.alerts.messages import compose, record_of, trace_link
from spanjudge.drift import acceptance
from spanjudge.drift.history import read_history
from spanjudge.drift.replay import replay
from spanjudge.drift.series import Series
from spanjudge.evaluation.errors import InputError, UnavailableError, unknown
from spanjudge.settings import Settings, load_settings
from spanjudge.store import watches
from spanjudge.store.database import Database, store_exists
from spanjudge.store.incidents import Incident

from .incidents import show_incident
from .moments import moment
from .output import complain, console, emit, inert, say

_BARS = "▁▂▃▄▅▆▇█"
_PROBLEMS_SHOWN = 10


def run_drift(
    file: Path | None,
    projects: Sequence[str],
    since: str | None,
    html: Path | None,
    accept: int | None,
    test_alert: bool,
    as_json: bool,
) -> None:
    if (file is not None) + (accept is not None) + test_alert > 1:
        raise InputError("Give only one of FILE, --accept and --test-alert.")
    if file and (projects or since):
        raise InputError("--project and --since are for the store. A file is replayed whole.")
    settings = load_settings()
    if test_alert:
        asyncio.run(_send_test(settings, as_json))
    elif accept is not None:
        _accept(accept, settings, as_json)
    elif file:
        _replay(file, settings, html, as_json)
    else:
        show_history(settings, projects, moment(since or "30d"), html, as_json)


def show_history(
    settings: Settings,
    projects: Sequence[str],
    since: float,
    html: Path | None,
    as_json: bool,
    in_full: bool = True,
) -> None:
    series: list[Series] = []
    incidents: list[Incident] = []
    if store_exists(settings):
        with closing(Database(settings)) as database, database.reading() as connection:
            known = {key.project for key in watches.summaries(connection)}
            for name in set(projects) - known if known else ():
                raise unknown("watched project", name, known)
            series, incidents = read_history(connection, projects, since)
    if as_json:
        for incident in incidents:
            emit(record_of(incident, settings) | {"row": None})
    else:
        _show_series(series)
        for incident in incidents if in_full else ():
            show_incident(incident, [trace_link(settings, each) for each in incident.examples])
        if not incidents:
            say("\nNo incident." if series else "No live score yet. `spanjudge worker` makes them.")
    _write_report(html, "Live scores", series, incidents, settings)


def _replay(file: Path, settings: Settings, html: Path | None, as_json: bool) -> None:
    result = replay(file, settings.drift.false_alarms)
    for problem in result.problems[:_PROBLEMS_SHOWN]:
        complain(problem.message)
    if result.problems or result.unscored:
        complain(
            f"Left out: {result.unscored:,} rows without a score, "
            f"and {len(result.problems):,} that could not be read."
        )
    if not as_json:
        _show_series(result.series)
    for alert in result.alerts:
        rows = {"row": alert.row, "began_row": alert.began_row, "ended_row": alert.ended_row}
        if as_json:
            emit(rows | record_of(alert.incident, settings))
        else:
            show_incident(alert.incident, [], f"at row {alert.row:,}")
    for series in result.series if as_json else ():
        if series.summary and series.summary.lacking:
            complain(
                f"{series.metric} is still learning: it needs {series.summary.lacking} more scores."
            )
    if not as_json and not result.alerts:
        say("\nNo alert.")
    _write_report(
        html, file.name, result.series, [each.incident for each in result.alerts], settings
    )


def _show_series(series: Sequence[Series]) -> None:
    for scope in dict.fromkeys(each.scope for each in series):
        own = [each for each in series if each.scope == scope]
        table = Table(box=None, padding=(0, 2, 0, 0), header_style="bold")
        for heading in ("metric", "history", "scores", "baseline", "lately", "state"):
            numeric = heading in ("scores", "baseline", "lately")
            table.add_column(
                heading, justify="right" if numeric else "left", no_wrap=heading != "state"
            )
        room = console().width - max(len(each.metric) for each in own) - 42
        for each in own:
            levels = (each.summary.baseline, each.summary.recent) if each.summary else (None, None)
            table.add_row(
                inert(each.metric),
                _sparkline(each, max(room, 8)),
                f"{each.count:,}",
                *(f"{level.mean:.2f}" if level else "-" for level in levels),
                each.state,
                style="red" if each.state == "incident" else None,
            )
        if scope:
            say(f"\n{scope}", "bold")
        console().print(table)


def _sparkline(series: Series, width: int) -> str:
    means, (low, high) = [point.level.mean for point in series.points], series.ends
    step = -(-len(means) // width)
    groups = (means[start : start + step] for start in range(0, len(means), step))
    return "".join(_BARS[round(7 * (sum(g) / len(g) - low) / (high - low))] for g in groups)


def _write_report(
    path: Path | None,
    source: str,
    series: Sequence[Series],
    incidents: Sequence[Incident],
    settings: Settings,
) -> None:
    if path:
        from spanjudge.drift.report import write_drift_report

        write_drift_report(path, source, series, incidents, partial(trace_link, settings))
        complain(f"Wrote {path}")


def _accept(number: int, settings: Settings, as_json: bool) -> None:
    if not store_exists(settings):
        raise InputError(f"There is no incident {number}: no worker has run in this folder.")
    with closing(Database(settings)) as database, database.writing() as connection:
        incident = acceptance.accept(connection, number, settings)
    if as_json:
        emit(record_of(incident, settings))
    else:
        say(f"Incident {number} is accepted. What holds now is the new normal.")


async def _send_test(settings: Settings, as_json: bool) -> None:
    from spanjudge.alerts.channels import open_channels

    if not (channels := open_channels(settings.alerts)):
        raise InputError("No channel is set. Set SPANJUDGE_WEBHOOK_URL or SPANJUDGE_ALERT_URLS.")
    evidence = ["Someone ran `spanjudge drift --test-alert`. Nothing is wrong."]
    incident = Incident(
        kind="test", project=settings.projects[0], worse=False, began=time.time(), evidence=evidence
    )
    message, failed = compose(uuid.uuid4().hex, incident, settings, {}), 0
    for channel in channels:
        failure = None
        try:
            await channel.send(message)
        except UnavailableError as error:
            failure, failed = str(error), failed + 1
        if as_json:
            emit({"channel": channel.name, "sent": not failure, "error": failure})
        else:
            say(f"{channel.name}: {failure or 'sent'}", "red" if failure else "green")
    if failed:
        raise UnavailableError(f"{failed} of {len(channels)} channels did not take the message.")

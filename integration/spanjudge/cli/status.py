"""`spanjudge status`."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from spanjudge.evaluation.errors import unknown
from spanjudge.settings import Settings, load_settings
from spanjudge.store import incidents, summary, watches
from spanjudge.store.database import Database, store_exists

from .incidents import Alerts
from .output import brief, emit, say


def show_status(projects: Sequence[str], as_json: bool) -> None:
    settings = load_settings()
    status, alerts = _read(settings)
    for name in projects:
        if status.projects and name not in status.projects:
            raise unknown("project", name, status.projects)
    shown = {n: p for n, p in status.projects.items() if not projects or n in projects}
    spend = {
        "calls_today": status.calls_today,
        "tokens_today": status.tokens_today,
        "sampling_rate": status.sampling_rate,
    } | settings.budget.model_dump()
    if as_json:
        for name, project in (shown or {settings.projects[0]: summary.ProjectStatus()}).items():
            own = record(project) | alerts.record(name, settings)
            emit({"project": name} | own | {"workers": status.workers} | spend)
        return
    for name, project in shown.items():
        show_project(name, project)
        alerts.show(name)
        say()
    if not shown:
        say("No trace has been seen yet. `spanjudge doctor` finds out why.")
    alerts.show_shared()
    say(f"Workers running: {status.workers}")
    if status.calls_today or status.sampling_rate < 1:
        say(
            "Spent today (UTC): {calls_today:,} of {max_calls:,} calls, {tokens_today:,} of "
            "{max_tokens:,} tokens. Sampling rate: {sampling_rate:.1%}".format(**spend)
        )


def _read(settings: Settings) -> tuple[summary.Status, Alerts]:
    if not store_exists(settings):
        return summary.Status({}, 0, 0, 0, 1.0), Alerts([], {}, {})
    with closing(Database(settings)) as database, database.reading() as connection:
        alerts = Alerts(
            incidents.still_open(connection),
            watches.summaries(connection),
            incidents.unsent(connection),
        )
        return summary.status(connection, (), settings.worker.takeover_seconds), alerts


def record(project: summary.ProjectStatus) -> dict[str, Any]:
    tallies = project.metrics.values()
    return vars(project) | {
        "scored": sum(counts.scored for counts in tallies),
        "failed": sum(counts.failed for counts in tallies),
        "metrics": [
            {"evaluator": evaluator, "version": version, "metric": metric} | counts.figures()
            for (evaluator, version, metric), counts in project.metrics.items()
        ],
    }


def show_project(name: str, project: summary.ProjectStatus) -> None:
    from .tables import show_causes, show_summary

    say(f"Project {name}", "bold")
    say(
        f"  Traces seen: {project.seen:,}, holding {project.turns:,} turns. "
        f"Still incomplete: {project.incomplete:,}. Skipped: {project.skipped.total():,}."
    )
    for code, count in project.skipped.most_common():
        say(f"    {count:,} {code}: {project.skip_reasons[code]}")
    lag = f" (the oldest for {project.lag_seconds:.0f} s)" if project.lag_seconds else ""
    say(f"  Waiting for a judge: {project.waiting:,}{lag}")
    if project.held:
        say(f"  Held until a backfill has read all: {project.held:,}. If it stopped, repeat it.")
    say(f"  Not yet delivered: {project.undelivered:,}. Undeliverable: {project.undeliverable:,}.")
    if project.delivery_error:
        say(f"    {brief(project.delivery_error)}", "yellow")
    for evaluator, count in project.not_sampled.items():
        if count:
            say(f"  Not chosen for {evaluator}: {count:,} turns")
    if project.flagged:
        say(
            f"  Judged after a thumbs down or by `explain`, and left out below: {project.flagged:,}"
        )
    if project.judge_error:
        say(f"  Latest failure: {brief(project.judge_error)}", "yellow")
    show_summary(project.metrics)
    show_causes(project.causes)

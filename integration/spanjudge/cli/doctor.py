"""`spanjudge doctor`: walk the path of a score, and name the first thing in its way."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

from spanjudge.evaluation import Failed, Turn
from spanjudge.evaluation.errors import InputError, UnavailableError, unknown
from spanjudge.evaluation.extraction import SkippedTrace, extract_turns
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.runner import judge_turn, started
from spanjudge.evaluation.spans import Span
from spanjudge.langfuse import address as langfuse_address
from spanjudge.phoenix.address import connect
from spanjudge.phoenix.api import TESTED_VERSION, Phoenix
from spanjudge.settings import Settings, load_settings
from spanjudge.store import feedback, summary
from spanjudge.store.database import Database
from spanjudge.worker.listener import address

from .output import brief, emit, say

State = Literal["ok", "note", "problem"]
Finding = tuple[State, str]

_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}
_TRACES = 20
_PROBE = Turn(
    question="How long is the warranty?",
    contexts=["The warranty lasts two years from the day of purchase."],
    answer="The warranty lasts two years.",
    reference="Two years.",
)


@dataclass(frozen=True)
class Check:
    name: str
    state: State
    detail: str


def examine(options: Mapping[str, Any], as_json: bool) -> bool:
    """Print every check. Returns False if any found a problem."""
    settings = load_settings(options)
    address(settings.worker)

    async def main() -> bool:
        healthy = True
        async for check in _checks(settings):
            healthy &= check.state != "problem"
            if as_json:
                emit({"check": check.name, "status": check.state, "detail": check.detail})
            else:
                say(f"{check.state:<8}{check.name}: {check.detail}", _STYLES[check.state])
        return healthy

    return asyncio.run(main())


async def _checks(settings: Settings) -> AsyncIterator[Check]:
    if settings.phoenix.tail or settings.phoenix.deliver:
        async with connect(settings.phoenix) as phoenix:
            yield (server := await _check("Phoenix", _server(phoenix)))
            for project in settings.projects if server.state != "problem" else ():
                yield await _check(f"project {project}", _traces(phoenix, project, settings))
    own = settings.langfuse
    if (own.public_key or own.secret_key) and (own.tail or own.deliver):
        yield await _check("Langfuse", _langfuse(settings))
    for name in settings.evaluators:
        yield await _check(f"evaluator {name}", _evaluator(name, settings))
    yield await _check("store and worker", _store(settings))


async def _check(name: str, probe: Awaitable[Finding]) -> Check:
    try:
        return Check(name, *await probe)
    except (InputError, UnavailableError) as error:
        return Check(name, "problem", str(error))


async def _server(phoenix: Phoenix) -> Finding:
    version = await phoenix.version()
    if version.partition(".")[0] == TESTED_VERSION.partition(".")[0]:
        return "ok", f"version {version} at {phoenix.url}"
    return "note", f"{phoenix.url} reports {version}; spanjudge is tested with {TESTED_VERSION}."


async def _traces(phoenix: Phoenix, project: str, settings: Settings) -> Finding:
    rows = (await phoenix.newest_spans(project, 100)).rows
    if not rows:
        others = (await phoenix.projects()).keys() - {project}
        hint = f" {unknown('project', project, others)}" if others - {"default"} else ""
        return "note", f"No trace yet. Call instrument(project={project!r}) in your app.{hint}"
    recent = dict.fromkeys(span.trace_id for _, span in rows if not feedback.is_feedback(span))
    return _turns(await phoenix.whole_traces(project, list(recent)[:_TRACES]), settings)


async def _langfuse(settings: Settings) -> Finding:
    langfuse = langfuse_address.connect(settings.langfuse)
    if langfuse is None:
        return "note", "Not in use: it needs both LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY."
    async with langfuse:
        where = (
            f"version {await langfuse.version()} at {langfuse.url}, "
            f"project {await langfuse.project_name()!r}."
        )
        spans = await langfuse.whole_traces(await langfuse.recent_traces(_TRACES))
    spans = [span for span in spans if not feedback.is_feedback(span)]
    if not spans:
        return "note", f"{where} No trace yet. Set the same LANGFUSE_* variables for your app."
    if not settings.langfuse.tail:
        return "ok", f"{where} It has traces, and gets their scores."
    state, detail = _turns(spans, settings)
    return state, f"{where} {detail}"


def _turns(spans: list[Span], settings: Settings) -> Finding:
    items = extract_turns(spans, settings.mapping)
    skips = [item for item in items if isinstance(item, SkippedTrace)]
    detail = f"{len(items) - len(skips)} turns in the latest traces."
    if not skips:
        return "ok", detail
    reason, count = Counter(skip.reason for skip in skips).most_common(1)[0]
    state: State = "problem" if len(skips) == len(items) else "note"
    return state, f"{detail} {len(skips)} traces would be skipped, {count} because: {reason}"


async def _evaluator(name: str, settings: Settings) -> Finding:
    evaluators = build_evaluators([name], settings.metrics, definitions=settings.evaluator)
    async with started(evaluators):
        judgement = await judge_turn(evaluators[0], _PROBE)
    for outcome in judgement.outcomes.values():
        if isinstance(outcome, Failed):
            return "problem", brief(outcome.reason)
    paid = f", with {judgement.usage.calls} paid calls" if judgement.usage.calls else ""
    return "ok", f"judged a test turn in {judgement.seconds:.2f} s{paid}"


async def _store(settings: Settings) -> Finding:
    with closing(Database(settings)) as database:
        status = await database.read(
            summary.status, settings.projects, settings.worker.takeover_seconds
        )
    kind = "SQLite" if database.embedded else "PostgreSQL"
    for project in status.projects.values():
        if project.delivery_error:
            stuck = project.undelivered + project.undeliverable
            return "note", f"{stuck:,} results are not delivered: {brief(project.delivery_error)}"
    if not status.workers:
        return "note", f"{kind} works, but no worker is running. Start one: spanjudge worker"
    return "ok", f"{kind}, with {status.workers} running"

"""From spans to jobs: wait until a trace is complete, find its turns, and order their judging."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from spanjudge.evaluation import Turn
from spanjudge.evaluation.extraction import SkippedTrace, extract_turns
from spanjudge.evaluation.spans import Span
from spanjudge.settings import Sampling, Settings
from spanjudge.store import feedback, heartbeats, inbox, jobs, turns
from spanjudge.store.schema import JobState, Lane

from .logs import logger
from .sampling import is_sampled

# How long spans are kept for late ones to join them. A trace with no turn yet is the likelier to
# be unfinished.
_KEEP_JUDGED_SECONDS = 120
_KEEP_SKIPPED_SECONDS = 3600


@dataclass(frozen=True)
class Run:
    """A backfill or a retry, which has a cap of its own."""

    name: str
    replaces: bool = False


@dataclass(frozen=True)
class Intake:
    """Each method is the body of one transaction."""

    settings: Settings
    evaluators: Sequence[str]
    sinks: Sequence[str]

    def receive(self, connection: Connection, project: str, spans: Sequence[Span]) -> None:
        traced = self._without_feedback(connection, project, spans)
        inbox.add_spans(connection, project, traced, self.settings.worker.settle_seconds)

    def receive_whole(
        self, connection: Connection, project: str, spans: Sequence[Span], run: Run
    ) -> None:
        """Take older traces, each with all the spans that its source has."""
        groups = inbox.by_trace(self._without_feedback(connection, project, spans))
        cutoff = time.time() - self.settings.worker.root_wait_seconds
        for trace_id, group in list(groups.items()):
            under_way = not inbox.has_root(group) and max(span.end for span in group) > cutoff
            if under_way:
                self.receive(connection, project, groups.pop(trace_id))
        findings = [
            turns.Finding(key, project, self._extract(key, groups[key]), False, groups[key])
            for key in inbox.register(connection, project, groups, keeps_spans=False)
        ]
        self._order(connection, findings, run)

    def assemble(self, connection: Connection, projects: Collection[str], until: float) -> int:
        """Deal with some traces that have gone quiet. Returns how many."""
        now = time.time()
        findings = []
        plans: list[tuple[str, float | None, float | None]] = []
        for trace in inbox.take_ready(connection, projects, until):
            deadline = trace.last_span_at + self.settings.worker.root_wait_seconds
            rooted = inbox.has_root(trace.spans)
            if not rooted and deadline > now:
                plans.append((trace.trace_id, deadline, None))
                continue
            found = self._extract(trace.trace_id, trace.spans)
            findings.append(
                turns.Finding(trace.trace_id, trace.project, found, not trace.purged, trace.spans)
            )
            finished = rooted and all(isinstance(item, Turn) for item in found)
            keep = _KEEP_JUDGED_SECONDS if finished else _KEEP_SKIPPED_SECONDS
            plans.append(
                (trace.trace_id, None, now + min(keep, self.settings.retention_days * 86_400))
            )
        self._order(connection, findings, None)
        inbox.schedule(connection, plans)
        return len(plans)

    def _without_feedback(
        self, connection: Connection, project: str, spans: Sequence[Span]
    ) -> list[Span]:
        if thumbs := [span for span in spans if feedback.is_feedback(span)]:
            disliked = feedback.add(connection, project, thumbs, self.sinks)
            jobs.flag(connection, disliked, self.evaluators)
        return [span for span in spans if not feedback.is_feedback(span)]

    def _extract(self, trace_id: str, spans: Sequence[Span]) -> Sequence[Turn | SkippedTrace]:
        try:
            found = extract_turns(spans, self.settings.mapping)
            for item in found:
                if isinstance(item, Turn):
                    item.model_dump_json()  # what cannot be stored must fail here, by itself
        except Exception as error:  # one trace must never hold up the ones behind it
            logger.exception("Cannot read trace %s", trace_id)
            reason = f"Reading it raised {type(error).__name__}. The worker's log has the details."
            return [SkippedTrace(trace_id, "unreadable", reason)]
        return found

    def plan(self, projects: Collection[str]) -> dict[str, Any]:
        """What this worker judges, as the other workers need to know it."""
        rules = {name: self.settings.sampling.get(name, Sampling()) for name in self.evaluators}
        return {"projects": list(projects), "rules": {n: r.model_dump() for n, r in rules.items()}}

    def _rules(self, connection: Connection, project: str, live: bool) -> dict[str, Sampling]:
        """A live trace is assembled once, so it gets the evaluators of all its workers."""
        alive = self.settings.worker.takeover_seconds
        plans = [*(heartbeats.plans(connection, alive) if live else ()), self.plan([project])]
        return {
            name: Sampling(**rule)
            for plan in plans
            if project in plan["projects"]
            for name, rule in plan["rules"].items()
        }

    def _order(
        self, connection: Connection, findings: Sequence[turns.Finding], run: Run | None
    ) -> None:
        stored = turns.save(connection, findings, self.sinks)
        projects = {each.project for each in stored}
        rules = {project: self._rules(connection, project, run is None) for project in projects}
        terms = (Lane.BACKFILL, run.name, JobState.HELD, run.replaces) if run else (Lane.LIVE,)
        jobs.create(
            connection,
            [
                jobs.Order(each.id, name, each.project, *terms)
                for each in stored
                for name, rule in rules[each.project].items()
                if is_sampled(each.turn, rule)
            ],
        )
        if cleared := [each for each in stored if each.cleared]:
            due = jobs.unfinished_turns(connection, [each.id for each in cleared])
            turns.restore_text(connection, [each for each in cleared if each.id in due])
        if run is None and stored:  # a thumbs down can come before its trace
            trace_ids = [each.trace_id for each in stored]
            if disliked := feedback.disliked(connection, trace_ids):
                jobs.flag(connection, disliked, self.evaluators)

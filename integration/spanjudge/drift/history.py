"""The live streams and their incidents, from the store."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from sqlalchemy import Connection, select

from spanjudge.evaluation.outcomes import REFUSAL
from spanjudge.stats.findings import REFUSAL_RATE
from spanjudge.store import incidents, watches
from spanjudge.store.incidents import Incident
from spanjudge.store.observations import Key
from spanjudge.store.schema import Lane, jobs, results, turns

from .series import Series, points_of

_INCIDENTS = 200


def read_history(
    connection: Connection, projects: Collection[str], since: float
) -> tuple[list[Series], list[Incident]]:
    found = [
        each
        for each in incidents.history(connection, projects, _INCIDENTS)
        if each.closed_at is None or each.closed_at >= since
    ]
    summaries = watches.summaries(connection, projects)
    series = []
    for (key, metric), scores in sorted(_live_scores(connection, projects, since).items()):
        times, values, versions = zip(*scores, strict=True)
        summary = summaries[key].streams.get(metric) if key in summaries else None
        own = [each for each in found if each.concerns(key, metric)]
        points = points_of(np.array(times), np.array(values), versions)
        series.append(Series(str(key), metric, points, summary, own))
    return series, found


def _live_scores(
    connection: Connection, projects: Collection[str], since: float
) -> dict[tuple[Key, str], list[tuple[float, float, str]]]:
    chosen = (
        select(jobs.c.evaluator, jobs.c.project, turns.c.environment, turns.c.time)
        .add_columns(results.c.metric, results.c.value, results.c.code, results.c.version)
        .select_from(results.join(jobs).join(turns))
        .where(jobs.c.lane == Lane.LIVE, jobs.c.run == "", turns.c.time >= since)
        .where((results.c.status == "scored") | results.c.not_applicable)
        .order_by(turns.c.time)
        .execution_options(yield_per=10_000)
    )
    if projects:
        chosen = chosen.where(jobs.c.project.in_(projects))
    streams = defaultdict(list)
    for evaluator, project, environment, time, metric, value, code, version in connection.execute(
        chosen
    ):
        key = Key.named(evaluator, project, environment)
        if value is not None:
            streams[key, metric].append((time, value, version))
        if metric == "faithfulness":
            streams[key, REFUSAL_RATE].append((time, float(code == REFUSAL.code), version))
    return streams

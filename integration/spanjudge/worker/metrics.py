"""What the worker tells Prometheus. Counters are this process's; gauges are the store's."""

from collections.abc import Mapping, Sequence

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from spanjudge.store.incidents import Incident
from spanjudge.store.observations import Key
from spanjudge.store.watches import Summary

SPANS = Counter("spanjudge_spans", "Spans read or received", ["source"])
REFUSED = Counter("spanjudge_refused_requests", "OTLP requests refused", ["status"])
RESULTS = Counter(
    "spanjudge_results", "Results stored", ["project", "evaluator", "metric", "status", "lane"]
)
JUDGE_SECONDS = Histogram("spanjudge_judge_seconds", "Time to judge one turn", ["evaluator"])
JUDGE_CALLS = Counter("spanjudge_judge_calls", "Paid judge calls", ["evaluator"])
JUDGE_TOKENS = Counter("spanjudge_judge_tokens", "Paid judge tokens", ["evaluator"])
DELIVERED = Counter("spanjudge_deliveries", "Deliveries that a backend confirmed", ["sink"])
BACKLOG = Gauge("spanjudge_backlog", "Open traces and live jobs that are not yet done")
UNDELIVERED = Gauge("spanjudge_undelivered", "Deliveries that no backend has confirmed yet")
LOOP_UP = Gauge("spanjudge_loop_up", "1 while a background loop works", ["loop"])


class _Drift(Collector):
    """A whole picture at a time, so that a scrape never sees an open incident blink."""

    def __init__(self) -> None:
        self._families: list[GaugeMetricFamily] = []

    def collect(self) -> list[GaugeMetricFamily]:
        return self._families

    def show(
        self,
        summaries: Mapping[Key, Summary],
        still_open: Sequence[Incident],
        unsent: Mapping[str, tuple[int, str | None]],
    ) -> None:
        families: list[GaugeMetricFamily] = []

        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            families.append(GaugeMetricFamily(f"spanjudge_{name}", meaning, labels=labels))
            return families[-1]

        stream = (*Key._fields, "metric")
        learning = gauge("learning", "Scores still needed for a baseline", *stream)
        recent = gauge("score_recent", "Mean of the last 100 live scores", *stream)
        baseline = gauge("score_baseline", "Mean of the baseline", *stream)
        last = gauge(
            "last_judged_timestamp_seconds", "When a live turn was last judged", *Key._fields
        )
        for key, summary in summaries.items():
            last.add_metric(key, summary.last_at)
            for metric, own in summary.streams.items():
                learning.add_metric((*key, metric), own.lacking)
                for family, level in ((recent, own.recent), (baseline, own.baseline)):
                    if level:
                        family.add_metric((*key, metric), level.mean)
        opened = gauge(
            "incident_open", "1 while it is open", *stream, "incident", "kind", "cause", "worse"
        )
        for each in still_open:
            labels = (each.metric, str(each.id), each.kind, each.cause, str(each.worse).lower())
            opened.add_metric((*each.key, *labels), 1)
        waiting = gauge("alerts_unsent", "Messages that a channel has not confirmed", "channel")
        for channel, (count, _) in unsent.items():
            waiting.add_metric([channel], count)
        self._families = families


DRIFT = _Drift()
REGISTRY.register(DRIFT)

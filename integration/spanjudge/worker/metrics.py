"""What the worker tells Prometheus. Counters are this process's; gauges are the store's."""

from prometheus_client import Counter, Gauge, Histogram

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

"""CPU time that tracing one request of four spans costs the calling thread, beside its peers."""

import json
import sys
import time
from statistics import median, quantiles

from tracing_apps import APPS, QUESTION, SPANS_PER_REQUEST, Sink, hear, tell

ROUNDS, REQUESTS = 30, 100
REFERENCE = "OpenInference decorators"


def serve_rounds(name: str, url: str) -> None:
    answer, flush = APPS[name](url)
    for _ in sys.stdin:
        costs, began = [], time.process_time()
        for _ in range(REQUESTS):
            before = time.thread_time()
            answer(QUESTION)
            costs.append(time.thread_time() - before)
        flush()
        print(json.dumps([costs, (time.process_time() - began) / REQUESTS]), flush=True)


def main() -> None:
    sinks = {name: Sink() for name in APPS}
    apps = {name: sink.launch(__file__, name) for name, sink in sinks.items()}
    calling: dict[str, list[float]] = {name: [] for name in APPS}
    total: dict[str, list[float]] = {name: [] for name in APPS}
    # The tracers take turns, so that a busy moment on the machine hits them alike.
    for is_warm in [False] + [True] * ROUNDS:
        for name, app in apps.items():
            tell(app, "go")
            costs, whole = json.loads(hear(app))
            if is_warm:
                calling[name] += costs
                total[name].append(whole)

    print("| Tracer | Calling thread, median µs | p99 µs | Ratio | With export, µs | Spans lost |")
    print("|---|---|---|---|---|---|")
    for name, app in apps.items():
        app.communicate()
        middle, tail = median(calling[name]), quantiles(calling[name], n=100)[-1]
        lost = (ROUNDS + 1) * REQUESTS * SPANS_PER_REQUEST - len(sinks[name].span_ids)
        print(
            f"| {name} | {middle * 1e6:.0f} | {tail * 1e6:.0f}"
            f" | {middle / median(calling[REFERENCE]):.2f}"
            f" | {median(total[name]) * 1e6:.0f} | {lost} |"
        )


if __name__ == "__main__":
    serve_rounds(*sys.argv[1:]) if sys.argv[1:] else main()

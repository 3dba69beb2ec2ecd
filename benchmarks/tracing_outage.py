"""Spans lost, and the app's latency, when the backend answers 503 for a minute. Takes 100 s."""

import json
import sys
import time
from pathlib import Path
from statistics import median, quantiles

from tracing_apps import APPS, QUESTION, SPANS_PER_REQUEST, Sink, hear, tell

RATE = 50
SCHEDSTAT = Path("/proc/thread-self/schedstat")
SECONDS = {"before": 20, "during": 60, "after": 20}
TRACERS = "spanjudge", "OpenTelemetry SDK, by hand", "Langfuse `@observe`"


def seconds_without_a_core() -> float:
    """Time that this thread has lost to the machine's other work. Only Linux tells."""
    return int(SCHEDSTAT.read_text().split()[1]) / 1e9 if SCHEDSTAT.exists() else 0.0


def serve_traffic(name: str, url: str) -> None:
    answer, flush = APPS[name](url)
    print("ready", flush=True)
    due = float(input())
    latencies: dict[str, list[float]] = {phase: [] for phase in SECONDS}
    for phase, seconds in SECONDS.items():
        for _ in range(seconds * RATE):
            queued, now = seconds_without_a_core(), time.time()
            time.sleep(max(due - now, 0))
            answer(QUESTION)
            # From when the request was due, so that a wait for the interpreter's lock counts.
            queued = seconds_without_a_core() - queued
            latencies[phase].append(time.time() - max(due, now) - queued)
            due += 1 / RATE
    flush()
    print(json.dumps(latencies), flush=True)


def main() -> None:
    sinks = {name: Sink() for name in TRACERS}
    apps = {name: sink.launch(__file__, name) for name, sink in sinks.items()}
    for app in apps.values():
        hear(app)
    now = time.time()
    for turn, (name, app) in enumerate(apps.items()):
        # Staggered, so that the apps' requests do not compete for a core.
        start = now + 0.5 + turn / RATE / len(apps)
        sinks[name].down = start + SECONDS["before"], start + SECONDS["before"] + SECONDS["during"]
        tell(app, start)

    phases = " | ".join(f"Latency {phase}, median / p99 ms" for phase in SECONDS)
    print(f"| Tracer | Spans lost | Share of the outage's | {phases} | Export delay p95, s |")
    print("|---|---|---|---|---|---|---|")
    for name, app in apps.items():
        latencies = json.loads(hear(app))
        app.communicate()
        per_second = RATE * SPANS_PER_REQUEST
        lost = sum(SECONDS.values()) * per_second - len(sinks[name].span_ids)
        cells = " | ".join(
            f"{median(each) * 1e3:.2f} / {quantiles(each, n=100)[-1] * 1e3:.1f}"
            for each in latencies.values()
        )
        share = lost / (SECONDS["during"] * per_second)
        delay = quantiles(sinks[name].delays, n=20)[-1]
        print(f"| {name} | {lost:,} | {share:.0%} | {cells} | {delay:.2f} |")


if __name__ == "__main__":
    serve_traffic(*sys.argv[1:]) if sys.argv[1:] else main()

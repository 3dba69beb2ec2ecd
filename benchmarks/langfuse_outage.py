"""Langfuse goes down for a minute under steady traffic, with the free plan's rate limit.

The app, the worker and Phoenix are real. Langfuse is the tests' fake, and the judge is instant.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.fake_langfuse import FakeLangfuse
from support.folder import PROBE, Folder
from support.phoenix import real_phoenix

PROJECT, CALM_SECONDS, CATCH_UP_SECONDS = "outage", 20, 180
APP = """
import sys, time
from opentelemetry import trace
from spanjudge.tracing import *
instrument(instrumentors=False)
for n in range(int(sys.argv[1])):
    with request(f"Refund {n}?") as turn:
        root = trace.get_current_span().get_span_context().span_id
        with retrieval(f"Refund {n}?") as step:
            step.documents(["Refunds are accepted within 30 days."])
        turn.answer("Within 30 days.")
    print(f"{root:016x}", time.time(), flush=True)
    time.sleep(0.5)
flush(30)
"""


def run(path, phoenix, outage):
    """Returns when each turn was asked and scored in each backend, and the fake."""
    turns = 2 * (outage + 2 * CALM_SECONDS)
    with FakeLangfuse(requests_per_minute=30) as fake, Folder(path) as folder:
        folder.env |= fake.env | {"PHOENIX_PROJECT_NAME": PROJECT}
        if phoenix:
            folder.env["PHOENIX_COLLECTOR_ENDPOINT"] = phoenix.url
        folder.configure(PROBE)
        folder.worker()
        log, began = path / "app.log", time.time()
        with log.open("w") as output:
            command = [sys.executable, "-c", APP, str(turns)]
            env = {"PATH": os.environ["PATH"]} | folder.env
            app = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.DEVNULL)
        scored = {"Langfuse": {}} | ({"Phoenix": {}} if phoenix else {})
        deadline = began + turns / 2 + CATCH_UP_SECONDS
        while any(len(each) < turns for each in scored.values()) and time.time() < deadline:
            time.sleep(0.5)
            fake.down = CALM_SECONDS < time.time() - began < CALM_SECONDS + outage
            lines = [line.split() for line in log.read_text().splitlines(True) if "\n" in line]
            asked = {span_id: float(moment) for span_id, moment in lines}
            for score in (s for s in fake.scores() if s["name"] == "faithfulness.probe"):
                scored["Langfuse"].setdefault(score["observationId"], time.time())
            due = [
                SimpleNamespace(span_id=each) for each in asked.keys() - scored.get("Phoenix", {})
            ]
            for annotation in phoenix.annotations(PROJECT, *due) if phoenix else ():
                scored["Phoenix"].setdefault(annotation["span_id"], time.time())
        app.wait()
    return asked, scored, began + CALM_SECONDS, fake


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    outage = parser.parse_args().seconds
    for name in [name for name in os.environ if name.startswith(("PHOENIX_", "SPANJUDGE_"))]:
        del os.environ[name]
    print("| Set-up | Backend | Turns | Lost | Doubled | Median delay before | During | ", end="")
    print("Caught up after | Replies of 429 |\n|" + "---|" * 9)
    with tempfile.TemporaryDirectory() as scratch, real_phoenix(Path(scratch)) as server:
        for name, phoenix in (("both", server), ("alone", None)):
            asked, scored, fell, fake = run(Path(scratch) / name, phoenix, outage)
            copies = Counter((each["observationId"], each["name"]) for each in fake.scores())
            for backend, times in scored.items():
                before = [at - asked[key] for key, at in times.items() if at < fell]
                hit = {key: at for key, at in times.items() if 0 < asked[key] - fell < outage}
                during = statistics.median(at - asked[key] for key, at in hit.items())
                own = ("–",) * 3
                if backend == "Langfuse":
                    own = (
                        copies.total() - len(copies),
                        f"{max(hit.values()) - fell - outage:.0f} s",
                        sum(request.status == 429 for request in fake.requests),
                    )
                print(
                    f"| {name} | {backend} | {len(asked)} | {len(asked.keys() - times)} | {own[0]} "
                    f"| {statistics.median(before):.1f} s | {during:.1f} s | {own[1]} | {own[2]} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

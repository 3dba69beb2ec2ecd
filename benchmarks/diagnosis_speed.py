"""How long `explain` and `find` take on a large embedded store, from start to exit."""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from statistics import median

from sqlalchemy import insert

from spanjudge.evaluation import Turn
from spanjudge.evaluation.diagnosis import Cause
from spanjudge.evaluation.metrics import LIVE_METRICS
from spanjudge.settings import Settings
from spanjudge.store import schema
from spanjudge.store.database import Database

PAGE = 10_000
CONTENT = Turn(
    question="How long do refunds take?", contexts=["A passage. " * 35] * 5, answer="30 days."
).model_dump_json(exclude_defaults=True)


def rows(number: int, rng: random.Random) -> dict[str, list[dict]]:
    trace = {"trace_id": rng.randbytes(16).hex(), "project": "default", "time": float(number)}
    spans = {"span_id": "a", "answer_span_id": "b", "fingerprint": "", "documents": []}
    job = {"evaluator": "local", "project": "default", "lane": "live", "state": "done"}
    cause = Cause.FINE if rng.random() < 0.8 else rng.choice(list(Cause))
    question = {"project": "default", "folded": f"how long do refunds take for order {number}?"}
    result = {"job_id": number, "version": "1", "status": "scored", "passed": True}
    return {
        "traces": [trace | {"last_span_at": 0}],
        "turns": [trace | spans | {"id": number, "content": CONTENT}],
        "questions": [question | {"turn_id": number, "time": number}],
        "jobs": [
            job
            | {
                "id": number,
                "turn_id": number,
                "created_at": 0,
                "turn_time": number,
                "cause": cause,
            }
        ],
        "results": [result | {"metric": name, "value": rng.random()} for name in LIVE_METRICS],
    }


def fill(count: int) -> str:
    """Returns the last trace id."""
    rng = random.Random(0)
    with closing(Database(Settings())) as database:
        for first in range(0, count, PAGE):
            made = [rows(number + 1, rng) for number in range(first, min(first + PAGE, count))]
            with database.writing() as connection:
                for table in made[0]:
                    values = [row for each in made for row in each[table]]
                    connection.execute(insert(schema.metadata.tables[table]), values)
    return made[-1]["traces"][0]["trace_id"]


def timed(arguments: list[str]) -> tuple[float, float]:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    own = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("SPANJUDGE_", "LANGFUSE_", "PHOENIX_"))
    }
    began, used = time.perf_counter(), cpu()
    command = [sys.executable, "-m", "spanjudge.cli", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=own)
    return time.perf_counter() - began, cpu() - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200_000)
    count = parser.parse_args().turns
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        trace_id = fill(count)
        print("| Command | Wall time | CPU time |\n|---|---:|---:|")
        for command in (
            "explain TRACE",
            "explain TRACE --html trace.html",
            "find",
            "find --cause fine",
            "find refunds",
            "find umbrella",
            "find refunds --cause unclear",
        ):
            runs = [timed(command.replace("TRACE", trace_id[:10]).split()) for _ in range(5)]
            wall, cpu = map(median, zip(*runs, strict=True))
            print(f"| `{command}` | {wall:.2f} s | {cpu:.2f} s |")


if __name__ == "__main__":
    main()

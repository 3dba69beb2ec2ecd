"""The worker under load: throughput and memory, several workers, delay, and failures.

Usage: worker_load.py throughput|scaling|delay|backend|chaos [--turns N]
"""

import argparse
import os
import random
import sys
import tempfile
import time
import urllib.error
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.chaos import Chaos
from support.fake_judge import FakeJudge
from support.folder import NO_PHOENIX, Folder, eventually
from support.phoenix import real_phoenix
from support.postgres import Postgres
from support.rag_traces import encode, post, rag_trace

INSTANT = 'evaluators = ["support.probes:instant"]'
SLOW = """evaluators = ["llm:fake"]
[evaluator."llm:fake"]
concurrency = 32
[budget]
max_calls = 1000000
max_tokens = 10000000000"""

_luck = random.Random(0)
_WORDS = ["".join(_luck.choices("etaoinshrdlu", k=_luck.randint(2, 9))) for _ in range(5000)]


def _text(words):
    return " ".join(_luck.choices(_WORDS, k=words)).capitalize() + "."


def typical_trace():
    """Five contexts of 150 words, and an answer of 80."""
    answer = " ".join(_text(16) for _ in range(5))
    return rag_trace(_text(12), answer, [_text(150) for _ in range(5)])


def feed(url, turns, batch=50):
    """As an exporter would. New ids on one body keep the sender's own cost small."""
    traces = [typical_trace() for _ in range(batch)]
    pieces = [(t.root.trace_id, encode("default", [t])) for t in traces]
    for sent in range(0, turns, batch):
        body = b"".join(piece.replace(old, os.urandom(16)) for old, piece in pieces)
        while True:
            try:
                post(url, body)
                break
            except urllib.error.HTTPError as error:
                time.sleep(float(error.headers["Retry-After"]))
        yield sent + batch


def done(folder):
    return folder.count("jobs WHERE state = 'done'")


def throughput(path, turns=100_000):
    print("| Store | Turns | Turns a second | Worker CPU a turn | Peak memory |")
    print("|---|---|---|---|---|")
    with Postgres() as postgres:
        for name, total in (("SQLite", turns), ("PostgreSQL", turns // 5)):
            with Folder(path / name) as folder:
                if name == "PostgreSQL":
                    folder.env["SPANJUDGE_DATABASE_URL"] = postgres.new_database()
                folder.configure(INSTANT, NO_PHOENIX, "[worker]\nmax_backlog = 3000")
                _throughput(name, folder, sorted({min(10_000, total), total}))
                if name == "PostgreSQL":
                    _sizes(folder, total)


def _throughput(name, folder, marks):
    worker = folder.worker("--listen", "0")
    process = psutil.Process(worker.process.pid)
    for before, mark in zip([0, *marks], marks, strict=False):
        began, cpu, peak = time.perf_counter(), sum(process.cpu_times()[:2]), 0
        for _ in feed(worker.url, mark - before):
            peak = max(peak, process.memory_info().rss)
        eventually(lambda mark=mark: done(folder) == mark, 3600)
        seconds, cpu = time.perf_counter() - began, sum(process.cpu_times()[:2]) - cpu
        print(
            f"| {name} | {before:,} to {mark:,} | {(mark - before) / seconds:.0f} "
            f"| {1000 * cpu / (mark - before):.1f} ms | {peak / 2**20:.0f} MB |",
            flush=True,
        )


def _sizes(folder, turns):
    def size(function, *tables):
        return sum(folder.query(f"SELECT {function}('{table}')")[0][0] for table in tables) / turns

    whole = size("pg_total_relation_size", "traces", "turns", "jobs", "results")
    text = folder.query("SELECT avg(pg_column_size(content)) FROM turns")[0][0]
    print(
        f"\nPostgreSQL holds {whole / 1000:.1f} KB a turn, of which {text / 1000:.1f} KB is text."
    )


def scaling(path, turns=600):
    print("| Workers | Turns a second | Against one |\n|---|---|---|")
    rates = []
    with Postgres() as postgres, FakeJudge(latency=2) as judge:
        for count in (1, 3):
            env = {"SPANJUDGE_DATABASE_URL": postgres.new_database(), "OPENAI_BASE_URL": judge.url}
            with ExitStack() as stack:
                folders = [stack.enter_context(Folder(path / f"{count}-{n}")) for n in range(count)]
                for folder in folders:
                    folder.env |= env
                    folder.configure(SLOW, NO_PHOENIX)
                url, *_ = (folder.worker("--listen", "0").url for folder in folders)
                total = turns * count
                # Each turn differs, or the reply cache would answer.
                bodies = [
                    encode("default", [typical_trace() for _ in range(50)])
                    for _ in range(total // 50)
                ]
                began = time.perf_counter()
                for body in bodies:
                    post(url, body)
                eventually(lambda f=folders[0], total=total: done(f) == total, 3600)
                rates.append(total / (time.perf_counter() - began))
                assert folders[0].count("results WHERE status != 'scored'") == 0
            print(f"| {count} | {rates[-1]:.1f} | {rates[-1] / rates[0]:.2f}x |", flush=True)


def delay(path, turns=200):
    """From when Phoenix first returns the whole trace, to the time that it gives the score."""
    with real_phoenix(path) as phoenix, Folder(path / "worker") as folder:
        folder.env["PHOENIX_COLLECTOR_ENDPOINT"] = phoenix.url
        folder.configure(INSTANT)
        folder.worker()
        traces, readable = [typical_trace() for _ in range(turns)], {}
        for trace in traces:
            # Earlier than it is readable, which can only overstate the delay.
            readable[trace.span_id] = time.time()
            post(phoenix.url, encode("default", [trace]))
            time.sleep(_luck.expovariate(4))
        folder.settled(results=3 * turns, seconds=600)
        shown = {
            # Phoenix rounds its times down to the second.
            each["span_id"]: datetime.fromisoformat(each["created_at"]).timestamp() + 1
            for each in phoenix.annotations("default", *traces)
        }
    delays = sorted(shown[span] - at for span, at in readable.items())
    print("| Traces | Median | p95 | Longest |\n|---|---|---|---|")
    figures = (delays[turns // 2], delays[int(0.95 * turns)], delays[-1])
    print(f"| {turns} | " + " | ".join(f"{each:.1f} s" for each in figures) + " |")


def backend(path, turns=1000):
    """What a turn costs Phoenix itself, on PostgreSQL."""
    with (
        Postgres() as postgres,
        Folder(path / "worker") as folder,
        real_phoenix(path, PHOENIX_SQL_DATABASE_URL=postgres.new_database()) as phoenix,
    ):
        (server,) = psutil.Process().children()
        folder.env["PHOENIX_COLLECTOR_ENDPOINT"] = phoenix.url
        folder.configure(INSTANT)
        folder.run("worker", "--once")
        time.sleep(6)  # past the start, around which the worker reads traces twice
        traces = [typical_trace() for _ in range(turns)]

        def ingest():
            for first in range(0, turns, 100):
                post(phoenix.url, encode("default", traces[first : first + 100]))
            while not phoenix.spans("default", [traces[-1].span_id]):
                time.sleep(1)

        print("| Phoenix | Turns a second | Its CPU a turn |\n|---|---|---|")
        for name, work in (
            ("Stores 3 spans", ingest),
            ("Gives them out, and takes 9 annotations", lambda: folder.run("worker", "--once")),
        ):
            began, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
            work()
            seconds, cpu = time.perf_counter() - began, sum(server.cpu_times()[:2]) - cpu
            print(f"| {name} | {turns / seconds:.0f} | {1000 * cpu / turns:.0f} ms |")
        assert done(folder) == turns


def chaos(path, turns=2000):
    with Postgres() as postgres, Chaos(path, postgres, seed=2, missing_span_seconds=90) as run:
        audit = run.run(turns, seconds=turns / 20, kills=15)
    print("| Count | |\n|---|---|")
    for name, value in vars(audit).items():
        print(f"| {name.replace('_', ' ').capitalize()} | {value:,} |")


if __name__ == "__main__":
    subjects = {each.__name__: each for each in (throughput, scaling, delay, backend, chaos)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=subjects)
    parser.add_argument("--turns", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        subjects[arguments.subject](Path(scratch), *filter(None, [arguments.turns]))

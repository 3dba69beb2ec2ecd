"""Traffic through several workers while everything around them fails, and an audit afterwards."""

import random
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from spanjudge.processes import free_port
from support.fake_judge import FakeJudge
from support.folder import Folder, eventually
from support.phoenix import real_phoenix
from support.rag_traces import rag_trace, send

PROJECT = "chaos"
METRICS = 3
SETTINGS = """
projects = ["chaos"]
evaluators = ["llm:fake"]
[evaluator."llm:fake"]
retries = 2
[worker]
takeover_seconds = 5
root_wait_seconds = 3
missing_span_seconds = {missing_span_seconds}
[budget]
max_calls = 1000000
max_tokens = 1000000000
"""


@dataclass
class Audit:
    reached_a_source: int
    kills: int
    without_exactly_one_score_per_metric: int
    not_in_phoenix_exactly_once: int
    lost_by_phoenix: int
    undeliverable: int
    bought_again_after_recording: int
    calls_beyond_one_a_turn: int


class Chaos(ExitStack):
    def __init__(self, path, postgres, seed, missing_span_seconds):
        super().__init__()
        self.path, self.postgres, self.random = path, postgres, random.Random(seed)
        self.judge = self.enter_context(FakeJudge(latency=0.2))
        self.server = self.enter_context(ExitStack())
        self.port = free_port()
        self.restart_phoenix()
        env = {
            "SPANJUDGE_DATABASE_URL": postgres.new_database(),
            "PHOENIX_COLLECTOR_ENDPOINT": self.phoenix.url,
            "OPENAI_BASE_URL": self.judge.url,
        }
        self.folders = [self.enter_context(Folder(path / f"worker-{n}")) for n in range(3)]
        self.ports = [free_port() for _ in self.folders]
        for folder in self.folders:
            folder.env |= env
            folder.configure(SETTINGS.format(missing_span_seconds=missing_span_seconds))
        self.workers = [self._start(n) for n in range(3)]
        for worker in self.workers:
            worker.ready()
        self.traces, self.acknowledged, self.kills = [], set(), 0

    def _start(self, n):
        return self.folders[n].start("worker", "--listen", self.ports[n])

    def restart_phoenix(self):
        self.server.close()
        self.phoenix = self.server.enter_context(real_phoenix(self.path, self.port))

    def restart_postgres(self):
        self.postgres.stop()
        time.sleep(2)
        self.postgres.start()

    def judge_outage(self):
        self.judge.fault("500", seconds=4)

    def kill_a_worker(self):
        n = self.random.randrange(3)
        self.workers[n].kill()
        self.kills += 1
        if self.random.random() < 0.5:  # as on a new machine, so that another must take over
            for name in (self.folders[n].path / ".spanjudge/workers").glob("*.id"):
                name.unlink()
        self.workers[n] = self._start(n)

    def traffic(self, turns, seconds):
        """Each batch goes to Phoenix. Every other one goes to a worker's receiver as well."""
        for first in range(0, turns, 10):
            batch = [rag_trace(f"Is Q{n} refunded?") for n in range(first, first + 10)]
            self.traces += batch
            if first % 20:
                self._insist([f"http://127.0.0.1:{port}" for port in self.ports], batch)
                self.acknowledged |= {trace.trace_id for trace in batch}
            self._insist([f"http://127.0.0.1:{self.port}"], batch)
            time.sleep(10 * seconds / turns)

    def _insist(self, urls, batch):
        def sent():
            for url in urls:
                with suppress(OSError):
                    return send(url, PROJECT, *batch)
            return None

        eventually(sent, 300)

    def run(self, turns, seconds, kills):
        events = [self.restart_phoenix, self.restart_postgres, self.judge_outage]
        events += [self.kill_a_worker] * kills
        self.random.shuffle(events)
        sender = threading.Thread(target=self.traffic, args=(turns, seconds))
        sender.start()
        for event in events:
            time.sleep(self.random.uniform(0, 2 * seconds / len(events)))
            event()
            for n, worker in enumerate(self.workers):  # one that started while the store was down
                if worker.process.poll() is not None:
                    self.workers[n] = self._start(n)
        sender.join()
        self.phoenix.store(PROJECT, last := rag_trace(f"Is Q{turns} refunded?"))
        self.traces.append(last)
        store = self.folders[0]
        eventually(lambda: store.count(f"turns WHERE trace_id = '{last.trace_id}'"), 300)
        self._wait_for_quiet()
        if store.count("results WHERE status = 'failed'"):  # in the judge's outage
            store.run("worker", "--once", "--retry", timeout=600)
            self._wait_for_quiet()
        return self._audit()

    def _wait_for_quiet(self):
        busy = (
            "traces WHERE ready_at IS NOT NULL",
            "jobs WHERE state != 'done'",
            "deliveries WHERE due_at IS NOT NULL",
        )
        eventually(lambda: not any(map(self.folders[0].count, busy)), 600)

    def _audit(self):
        store = self.folders[0]
        ids = [span.span_id.hex() for trace in self.traces for span in trace.spans]
        spans = Counter(row["context"]["trace_id"] for row in self.phoenix.spans(PROJECT, ids))
        whole = [trace for trace in self.traces if spans[trace.trace_id] == 3]
        reached = self.acknowledged | {trace.trace_id for trace in whole}
        rows = store.query(
            "SELECT trace_id, done_at, status FROM turns JOIN jobs ON turn_id = turns.id "
            "JOIN results ON job_id = jobs.id"
        )
        results = Counter(trace_id for trace_id, *_ in rows)
        scored = Counter(trace_id for trace_id, _, status in rows if status == "scored")
        recorded_at = {trace_id: done_at for trace_id, done_at, _ in rows}
        in_phoenix = Counter(
            each["span_id"]
            for each in self.phoenix.annotations(PROJECT, *whole)
            if each["result"]["score"] is not None
        )
        epoch = time.time() - time.monotonic()
        calls = [
            (
                self.traces[int(re.search(r"Q(\d+)", request.prompt)[1])].trace_id,
                epoch + request.time,
            )
            for request in self.judge.requests
        ]
        return Audit(
            reached_a_source=len(reached),
            kills=self.kills,
            without_exactly_one_score_per_metric=sum(
                not results[each] == scored[each] == METRICS for each in reached
            ),
            not_in_phoenix_exactly_once=sum(in_phoenix[t.span_id] != METRICS for t in whole),
            lost_by_phoenix=len(results.keys() - {trace.trace_id for trace in whole}),
            undeliverable=store.status()["undeliverable"],
            bought_again_after_recording=sum(at > recorded_at[trace] for trace, at in calls),
            calls_beyond_one_a_turn=len(calls) - len(results),
        )

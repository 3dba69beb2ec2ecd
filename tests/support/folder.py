"""Running `spanjudge` as a user does: as a process, in a working folder."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import sqlalchemy

TESTS = Path(__file__).parents[1]
COMMAND = [sys.executable, "-P", "-m", "spanjudge.cli"]

PROBE = """
evaluators = ["probe"]
[evaluator.probe]
use = "support.probes:probe"
"""
NO_PHOENIX = "[phoenix]\ntail = false\ndeliver = false"


def eventually(condition, seconds=40):
    """Wait until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Still {found!r} after {seconds} s"
        time.sleep(0.1)
    return found


class Running:
    def __init__(self, process, log):
        self.process = process
        self.log = log

    def events(self, name):
        lines = [line for line in self.log.read_text().splitlines(True) if line.endswith("}\n")]
        return [entry for entry in map(json.loads, lines) if entry.get("event") == name]

    def ready(self):
        def started():
            assert self.process.poll() is None, self.log.read_text()
            return self.events("started")

        eventually(started, 120)
        return self

    @property
    def url(self):
        return f"http://127.0.0.1:{self.events('listening')[0]['port']}"

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Folder:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(exist_ok=True)
        self.env = {"PYTHONPATH": str(TESTS)}
        self._running = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for running in self._running:
            running.kill()

    def write(self, name, text):
        (self.path / name).write_text(text, encoding="utf-8")

    def configure(self, *parts):
        self.write("spanjudge.toml", "\n".join(parts))

    def run(self, *arguments, status=0, timeout=180):
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=self.path,
            env=os.environ | self.env,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        lines = self.run(*arguments, "--json", **options).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def status(self):
        (line,) = self.json("status")
        return line

    def start(self, *arguments):
        log = self.path / f"process-{len(self._running)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                cwd=self.path,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._running.append(Running(process, log))
        return self._running[-1]

    def worker(self, *arguments):
        return self.start("worker", *arguments).ready()

    def query(self, sql):
        """Look into the store, which is far quicker to poll than `status`."""
        url = self.env.get(
            "SPANJUDGE_DATABASE_URL", f"sqlite:///{self.path}/.spanjudge/spanjudge.db"
        )
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        with closing(engine.connect()) as connection:
            return [tuple(row) for row in connection.execute(sqlalchemy.text(sql))]

    def count(self, rows):
        return self.query(f"SELECT count(*) FROM {rows}")[0][0]

    def settled(self, results, seconds=40):
        """Wait until the store has this many results, and nothing is left to deliver."""
        eventually(lambda: self.count("results") >= results, seconds)
        eventually(lambda: not self.count("deliveries"), seconds)
        assert self.count("results") == results

    def judged(self):
        """The questions that the probe evaluator was given, in order."""
        calls = self.path / "calls.txt"
        return calls.read_text().splitlines() if calls.exists() else []

"""Keeps the models' outputs on disk, so that fitting again after a change takes seconds."""

import argparse
import pickle
import sqlite3
import threading
from pathlib import Path

from spanjudge.evaluation.interface import digest
from spanjudge.judges.local import models, networks


def parse_remembering(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--memo", type=Path, help="a file of your own to keep model outputs in")
    options = parser.parse_args()
    if options.memo:
        remember_outputs(options.memo)
    return options


def remember_outputs(path: Path) -> None:
    """From now on, a network is only run on the sequences that it has not seen before."""
    store = sqlite3.connect(path, check_same_thread=False, isolation_level=None, timeout=60)
    store.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF;"
        "CREATE TABLE IF NOT EXISTS outputs (key TEXT PRIMARY KEY, value BLOB)"
    )
    lock = threading.Lock()

    class Remembering(networks.Int8Network):
        def __init__(self, folder, config, task):
            super().__init__(folder, config, task)
            self._name = folder.name

        def _run_one(self, sequence):
            key = digest(self._name, sequence.ids)
            with lock:
                row = store.execute("SELECT value FROM outputs WHERE key = ?", [key]).fetchone()
            if row:
                return pickle.loads(row[0])
            output = super()._run_one(sequence)
            if output.size <= 40_000:  # long texts' token vectors would fill the disk
                with lock:
                    store.execute("REPLACE INTO outputs VALUES (?, ?)", [key, pickle.dumps(output)])
            return output

    models.Int8Network = Remembering

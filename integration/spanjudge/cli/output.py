"""Printing. Text from a trace or a file is never read as markup or as a terminal's command."""

import json
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

    from spanjudge.worker.runs import Progress

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 5


@cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    class PipeAware(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # Rich would exit with 1, which means a failed check

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 120
    return PipeAware(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def inert(text: str) -> str:
    return _CONTROL.sub(" ", text)


def brief(text: str, length: int = 300) -> str:
    line = " ".join(inert(text[: 20 * length]).split())
    return line if len(line) <= length else line[: length - 1] + "…"


def say(text: str = "", style: str | None = None) -> None:
    console().print(inert(text), style=style, soft_wrap=True)


def complain(text: str) -> None:
    print(inert(text), file=sys.stderr)


def emit(record: Mapping[str, Any]) -> None:
    print(json.dumps(record, default=str), flush=True)


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """Bars on a terminal. Elsewhere, a line now and then, so that a log shows life."""
    from rich import progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    tasks: dict[str, progress.TaskID] = {}
    last_line = time.monotonic()

    def report(what: str, done: int, total: int) -> None:
        nonlocal last_line
        if what not in tasks:
            tasks[what] = bars.add_task(inert(what), total=total)
        bars.update(tasks[what], completed=done, total=total)
        if bars.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            left = next(task.time_remaining for task in bars.tasks if task.id == tasks[what])
            complain(f"{what}: {done:,} of {total:,}" + (f", {left:.0f} s left" if left else ""))

    bars.start()
    try:
        yield report
    finally:
        if not bars.disable:
            bars.stop()

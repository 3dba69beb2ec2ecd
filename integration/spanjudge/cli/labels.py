"""`spanjudge review` and `spanjudge labels`."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

from rich.table import Table

from spanjudge.labels import importing
from spanjudge.labels.review import Request, ask_for_labels
from spanjudge.settings import load_settings
from spanjudge.store import labels
from spanjudge.store.database import open_existing

from .moments import moment
from .output import brief, complain, console, emit, progress_bars, say


def request_review(
    random: int, disagreements: int, since: str, projects: Sequence[str], queue: str, as_json: bool
) -> None:
    settings = load_settings()
    request = Request(random, disagreements, moment(since), projects, queue)
    with closing(open_existing(settings)) as database:
        review = asyncio.run(ask_for_labels(database, settings, request))
    if as_json:
        for place, method, link in review.picks:
            ids = {"project": place.project, "trace_id": place.trace_id, "span_id": place.span_id}
            emit(ids | {"picked": method, "url": link})
        return
    methods = Counter(method for _, method, _ in review.picks)
    say(
        f"Picked {methods['random']:,} turns at random, and {methods['disagreement']:,} on which "
        f"evaluators disagree. Waiting for a label: {review.waiting:,}."
    )
    for direction in review.directions:
        say(direction)
    if review.waiting:
        say("Label each metric as pass or fail there. Then run: spanjudge labels")


def import_labels(since: str, projects: Sequence[str], as_json: bool) -> None:
    settings, start = load_settings(), moment(since)
    with closing(open_existing(settings)) as database:
        with progress_bars() as progress:
            reading = partial(progress, "Reading labels")
            work = importing.import_labels(database, settings, projects, start, reading)
            ambiguous = asyncio.run(work)
        with database.reading() as connection:
            found = labels.listing(connection, projects, start)
            waiting = len(labels.picked(connection, projects, labelled=False))
    if ambiguous:
        complain(
            f"{ambiguous:,} labels were left out: they are on a trace with several turns. "
            "Put each on the span that has the turn's scores."
        )
    if as_json:
        for label in found:
            emit(label)
        return
    if found:
        _show(found)
    else:
        say("No labels yet. `spanjudge review` picks turns to label.")
    if waiting:
        say(f"Picked turns still waiting for a label: {waiting:,}")


def _show(found: Sequence[dict[str, Any]]) -> None:
    """Apart by how the turns were picked, since only the random ones show a true rate."""
    groups: dict[tuple[str, str], Counter[bool | None]] = defaultdict(Counter)
    for label in found:
        groups[label["name"], label["picked"] or "not by review"][label["passed"]] += 1
    table = Table("name", "picked", box=None, padding=(0, 2, 0, 0), header_style="bold")
    for heading in ("pass", "fail", "other"):
        table.add_column(heading, justify="right")
    for (name, picked), verdicts in sorted(groups.items()):
        table.add_row(brief(name, 40), picked, *(f"{verdicts[v]:,}" for v in (True, False, None)))
    console().print(table)

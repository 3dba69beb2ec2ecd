"""Bringing labels from the backends, and users' thumbs, onto the stored turns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from spanjudge.settings import Settings
from spanjudge.store import labels
from spanjudge.store.database import Database
from spanjudge.store.feedback import FEEDBACK
from spanjudge.store.labels import Label, Place

from .desks import Desk, Remark, open_desks
from .meaning import read_label

_OWN = "app"
_TRACES_AT_ONCE = 500
_CLOCK_SKEW_SECONDS = 3600


async def import_labels(
    database: Database,
    settings: Settings,
    projects: Collection[str],
    since: float,
    on_progress: Callable[[int, int], None],
) -> int:
    """Returns how many labels were left out, because their trace has several turns."""
    places = await database.read(labels.places, projects, since)
    oldest = min((place.time for place in places), default=since)
    done = ambiguous = 0
    async with open_desks(settings, since=max(oldest - _CLOCK_SKEW_SECONDS, 0)) as desks:
        for project, page in _pages(places):
            serving = [desk for desk in desks if desk.serves(project)]
            remarks = await _remarks(database, serving, project, page)
            found = _attach(remarks, page)
            stale = await _stale(database, serving, project, page, remarks)
            await database.write(labels.replace, stale, found)
            done, ambiguous = done + len(page), ambiguous + len(remarks) - len(found)
            on_progress(done, len(places))
        answered = await database.read(labels.picked, projects, labelled=True)
        for desk in desks:
            await desk.close_requests([each for each in answered if desk.serves(each.project)])
    return ambiguous


def _pages(places: Sequence[Place]) -> Iterator[tuple[str, list[Place]]]:
    """The turns of one trace stay together."""
    for project, of_project in groupby(places, attrgetter("project")):
        traces = [list(turns) for _, turns in groupby(of_project, attrgetter("trace_id"))]
        for first in range(0, len(traces), _TRACES_AT_ONCE):
            yield project, [p for turns in traces[first : first + _TRACES_AT_ONCE] for p in turns]


async def _remarks(
    database: Database, desks: Sequence[Desk], project: str, places: Sequence[Place]
) -> list[Remark]:
    # A user who changes their mind counts once, with their last thumb.
    thumbs = {
        (row.trace_id, row.user_id): row
        for row in await database.read(labels.thumbs, {place.trace_id for place in places})
    }
    remarks = [
        Remark(
            row.trace_id,
            None,
            read_label(
                _OWN,
                row.span_id,
                "feedback",
                FEEDBACK,
                time=row.time,
                author=None,
                value=float(row.positive),
                category="thumbs_up" if row.positive else "thumbs_down",
                comment=row.comment,
            ),
        )
        for row in thumbs.values()
    ]
    for desk in desks:
        # The worker copies each thumb to every backend, and a copy is no second opinion.
        rated = {each.trace_id for each in remarks if each.label.kind == "feedback"}
        remarks += [
            each
            for each in await desk.remarks(project, places)
            if each.label.kind != "feedback" or each.trace_id not in rated
        ]
    return remarks


async def _stale(
    database: Database,
    desks: Sequence[Desk],
    project: str,
    places: Sequence[Place],
    remarks: Sequence[Remark],
) -> list[tuple[int, str]]:
    """The turns and sources whose stored labels give way to what was just read.

    Labels that vanished with their whole trace, through a backend's retention, still stand.
    """
    trace_of = {place.turn_id: place.trace_id for place in places}
    stored = await database.read(labels.sources, trace_of)
    speaking = {(each.trace_id, each.label.source) for each in remarks}
    for desk in desks:
        labelled = {trace_of[turn_id] for turn_id, source in stored if source == desk.name}
        silent = sorted(each for each in labelled if (each, desk.name) not in speaking)
        speaking |= {(each, desk.name) for each in await desk.holds(project, silent)}
    return [
        (turn_id, source) for turn_id, source in stored if (trace_of[turn_id], source) in speaking
    ]


def _attach(remarks: Sequence[Remark], places: Sequence[Place]) -> list[tuple[Place, Label]]:
    by_trace = defaultdict(list)
    for place in places:
        by_trace[place.trace_id].append(place)
    found = []
    for remark in remarks:
        turns = by_trace[remark.trace_id]
        meant = [each for each in turns if remark.span_id in (each.span_id, each.answer_span_id)]
        if len(meant or turns) == 1:
            found.append(((meant or turns)[0], remark.label))
    return found

"""Choosing what a person should label next."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection

from spanjudge.evaluation.errors import InputError
from spanjudge.explain.account import LARGE_GAP
from spanjudge.settings import Settings
from spanjudge.store import labels
from spanjudge.store.database import Database
from spanjudge.store.labels import Method, Place

from .desks import open_desks


@dataclass(frozen=True)
class Request:
    random: int
    disagreements: int
    since: float
    projects: Collection[str]
    queue: str


@dataclass(frozen=True)
class Review:
    picks: list[tuple[Place, Method, str | None]]
    """Each new pick, how it was made, and its link."""
    waiting: int
    directions: list[str]


async def ask_for_labels(database: Database, settings: Settings, request: Request) -> Review:
    def pick(connection: Connection) -> list[tuple[Place, Method]]:
        scope = (connection, request.projects, request.since)
        # The random draw goes first, so that nothing else has shaped what it draws from.
        drawn = labels.pick_random(*scope, request.random)
        disputed = labels.pick_disputed(*scope, request.disagreements, LARGE_GAP)
        return [(p, "random") for p in drawn] + [(p, "disagreement") for p in disputed]

    async with open_desks(settings, request.queue) as desks:
        if not desks:
            raise InputError("People label in Phoenix or Langfuse, and neither is in use.")
        new = await database.write(pick)
        # Earlier picks too: a run that met an outage has recorded picks that nobody has seen.
        left = waiting = await database.read(labels.picked, request.projects, labelled=False)
        directions = []
        links: dict[Place, str] = {}
        for desk in desks:
            served = [place for place in left if desk.serves(place.project)]
            left = [place for place in left if not desk.serves(place.project)]
            links |= {place: desk.link(place.trace_id) for place in served}
            if served:
                directions.append(await desk.ask(served))
    return Review([(p, method, links.get(p)) for p, method in new], len(waiting), directions)

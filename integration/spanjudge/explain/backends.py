"""Reading one trace from whichever backend has it, and linking to it there."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from spanjudge.evaluation.errors import UnavailableError
from spanjudge.evaluation.spans import Span
from spanjudge.langfuse import address as langfuse_address
from spanjudge.phoenix import address as phoenix_address
from spanjudge.phoenix.api import Phoenix
from spanjudge.settings import Settings

from .reference import Reference


@dataclass(frozen=True)
class Fetched:
    project: str
    spans: list[Span]


async def fetch(settings: Settings, reference: Reference) -> Fetched | None:
    """None when every backend says that it has no such trace."""
    readers: list[Callable[[], Awaitable[Fetched | None]]] = [
        partial(_from_phoenix, phoenix, settings, reference)
        for phoenix in _phoenixes(settings, reference)
    ]
    if settings.langfuse.configured:
        place = 0 if reference.langfuse_url else len(readers)
        readers.insert(place, partial(_from_langfuse, settings, reference))
    problems = []
    for read in readers:
        try:
            if found := await read():
                return found
        except UnavailableError as error:
            problems.append(str(error))
    if reference.langfuse_url and not settings.langfuse.configured:
        problems = [
            "To read from Langfuse, set LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and "
            f"LANGFUSE_BASE_URL={reference.langfuse_url}."
        ]
    if problems:
        raise UnavailableError(" ".join(problems))
    return None


def links(settings: Settings, reference: Reference, trace_id: str) -> dict[str, str]:
    found = {}
    if phoenixes := _phoenixes(settings, reference):
        found["Phoenix"] = phoenix_address.trace_link(phoenixes[0].url, trace_id)
    if reference.langfuse_url or settings.langfuse.configured:
        url = reference.langfuse_url or settings.langfuse.url
        found["Langfuse"] = langfuse_address.trace_link(url, trace_id)
    return found


def _phoenixes(settings: Settings, reference: Reference) -> list[Phoenix]:
    own, chosen = phoenix_address.connect(settings.phoenix), settings.phoenix
    found = []
    if reference.phoenix_url and reference.phoenix_url != own.url:
        found.append(Phoenix(reference.phoenix_url))  # without the key, which is another's
    if chosen.url or chosen.tail or chosen.deliver or reference.phoenix_url == own.url:
        found.append(own)
    return found


async def _from_phoenix(
    phoenix: Phoenix, settings: Settings, reference: Reference
) -> Fetched | None:
    async with phoenix:
        for project in sorted(await phoenix.projects(), key=lambda p: p not in settings.projects):
            trace_id = reference.trace_id
            if reference.span_id and not _is_whole(reference):
                trace_id = await phoenix.trace_of(project, reference.span_id)
            if trace_id and (spans := await phoenix.whole_traces(project, [trace_id])):
                return Fetched(project, spans)
    return None


async def _from_langfuse(settings: Settings, reference: Reference) -> Fetched | None:
    langfuse = langfuse_address.connect(settings.langfuse)
    assert langfuse
    async with langfuse:
        trace_id = reference.trace_id
        if reference.span_id and not _is_whole(reference):
            seen = await langfuse.find("id", [reference.span_id])
            trace_id = seen[0].trace_id if seen else None
        spans = await langfuse.whole_trace(trace_id) if trace_id else []
    return Fetched(settings.langfuse.project or settings.projects[0], spans) if spans else None


def _is_whole(reference: Reference) -> bool:
    """Sixteen digits are tried as the start of a trace id first, and as a span id here."""
    return reference.trace_id not in (None, reference.span_id)

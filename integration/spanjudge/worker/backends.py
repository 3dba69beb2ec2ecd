"""The backends in use, as sources and sinks. This is the one place that names them."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from spanjudge.evaluation.errors import InputError
from spanjudge.langfuse import address as langfuse_address
from spanjudge.phoenix import address as phoenix_address
from spanjudge.phoenix.annotations import PhoenixSink
from spanjudge.phoenix.tail import PhoenixSource
from spanjudge.settings import Settings

from .delivery import Sink
from .sources import Source


@dataclass
class Backends:
    sinks: list[Sink] = field(default_factory=list)
    tailed: list[Source] = field(default_factory=list)
    untailed: list[Source] = field(default_factory=list)

    @property
    def archives(self) -> list[Source]:
        """What a backfill reads."""
        return self.tailed or self.untailed


@asynccontextmanager
async def open_backends(settings: Settings) -> AsyncIterator[Backends]:
    backends = Backends()
    async with AsyncExitStack() as stack:
        await _add_langfuse(backends, settings, stack)
        if (
            settings.phoenix.tail
            or settings.phoenix.deliver
            or not backends.sinks + backends.tailed
        ):
            await _add_phoenix(backends, settings, stack)
        yield backends


async def _add_phoenix(backends: Backends, settings: Settings, stack: AsyncExitStack) -> None:
    phoenix = await stack.enter_async_context(phoenix_address.connect(settings.phoenix))
    sources = backends.tailed if settings.phoenix.tail else backends.untailed
    sources += [PhoenixSource(phoenix, project) for project in settings.projects]
    if settings.phoenix.deliver:
        backends.sinks.append(PhoenixSink(phoenix))


async def _add_langfuse(backends: Backends, settings: Settings, stack: AsyncExitStack) -> None:
    own = settings.langfuse
    langfuse = langfuse_address.connect(own, patient=True) if own.tail or own.deliver else None
    if langfuse is None:
        return
    from spanjudge.langfuse.scores import LangfuseSink
    from spanjudge.langfuse.tail import LangfuseSource

    await stack.enter_async_context(langfuse)
    if (project := own.project or settings.projects[0]) in settings.projects:
        sources = backends.tailed if own.tail else backends.untailed
        sources.append(LangfuseSource(langfuse, project, own.requests_per_minute))
    elif own.tail and not settings.phoenix.tail:
        raise InputError(
            f"The Langfuse keys are for project {project!r}, which this worker does not follow."
        )
    if own.deliver:
        backends.sinks.append(LangfuseSink(langfuse, own.project))

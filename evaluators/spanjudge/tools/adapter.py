"""From a `Tool` to an evaluator: what all the adapters have in common."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pydantic import Field, JsonValue

from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.interface import Evaluator, digest
from spanjudge.evaluation.metrics import LIVE_METRICS, NEEDS, lacking
from spanjudge.evaluation.outcomes import Outcome, Skipped
from spanjudge.evaluation.runner import outcome_of_error
from spanjudge.evaluation.services import Services
from spanjudge.evaluation.turn import Turn
from spanjudge.evaluation.usage import Usage
from spanjudge.judges.client import ClientOptions, JudgeClient, TooLargeError

from .exchange import Exchange, Models
from .models import Embedder, RealModels
from .rehearsal import Rehearsal
from .scores import NothingToJudgeError
from .tool import Measure, Options, Tool

logger = logging.getLogger("spanjudge.tools")

_REVISION = 1
"""Raise it with any change to how turns reach a library, or to how its replies are read."""
_SAMPLE = Turn.model_validate(
    {"question": "Who?", "contexts": ["Ann did."], "answer": "Ann did.", "reference": "Ann."}
)


class ToolOptions(ClientOptions):
    metric_options: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    """Arguments for the library's metric classes, by our name of the metric."""


def adapt(
    tool: Tool,
    options: ToolOptions,
    metrics: Sequence[str] | None,
    services: Services | None,
    *,
    embedder: str = "",
    defaults: Mapping[str, Options] | None = None,
) -> Evaluator:
    """`defaults` holds arguments by metric, which the user's `metric_options` override."""
    wanted = tuple(metrics or LIVE_METRICS)
    for metric in (*wanted, *options.metric_options):
        tool.check_metric(metric)
    arguments = {
        metric: {**(defaults or {}).get(metric, {}), **options.metric_options.get(metric, {})}
        for metric in tool.metrics
    }
    client = JudgeClient(options, services)
    adapter = _Adapter(tool, wanted, arguments, client, Embedder(embedder, client))
    # The chosen metrics are no part of it, so that adding one keeps the others' history.
    settings = {metric: given for metric, given in arguments.items() if given}
    parts = [tool.package, tool.version(), client.identity, settings, adapter.embedder.identity()]
    return Evaluator(
        f"{tool.package}:{options.model}",
        digest(_REVISION, parts),
        wanted,
        adapter.judge,
        concurrency=client.concurrency,
        estimate=adapter.estimate,
        start=adapter.start,
        stop=client.stop,
    )


class _Adapter:
    def __init__(
        self,
        tool: Tool,
        metrics: tuple[str, ...],
        arguments: Mapping[str, Options],
        client: JudgeClient,
        embedder: Embedder,
    ) -> None:
        self._tool, self._metrics, self._arguments = tool, metrics, arguments
        self._client, self.embedder = client, embedder
        self._measure: Measure | None = None

    async def start(self) -> None:
        await self._client.start()  # first, since a missing key is quick to find
        await asyncio.to_thread(asyncio.run, self._try_out())
        if self.embedder.is_local and any(self._tool.metrics[m].embeds for m in self._metrics):
            await self.embedder.embed(["This downloads and loads the model."])

    async def judge(self, turn: Turn, metrics: tuple[str, ...]) -> dict[str, Outcome]:
        models = RealModels(self._client, self.embedder)
        outcomes = await asyncio.gather(*(self._outcome(each, turn, models) for each in metrics))
        return dict(zip(metrics, outcomes, strict=True))

    def estimate(self, turn: Turn, metrics: tuple[str, ...]) -> Usage:
        async def rehearse() -> Usage:
            await self._try_out()
            rehearsal = Rehearsal(self._client, not self.embedder.is_local)
            for metric in metrics:
                await self._outcome(metric, turn, rehearsal)
            return rehearsal.usage

        # In a thread of its own, since a notebook's event loop is already running in this one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, rehearse()).result()

    async def _try_out(self) -> None:
        """Import the library and rehearse each metric once, to find bad options before paying."""
        if self._measure:
            return
        measure = self._tool.load()
        for metric in self._metrics:
            exchange = Exchange(Rehearsal(self._client, pays_for_embeddings=False))
            try:
                with suppress(NothingToJudgeError):
                    await measure(metric, _SAMPLE, self._arguments[metric], exchange)
            except InputError:
                raise
            except ImportError as error:
                raise UnavailableError(f"{self._tool.title} metric {metric}: {error}") from error
            except Exception as error:
                raise InputError(
                    f"{self._tool.title} refuses metric_options.{metric}: {error}"
                ) from error
        self._measure = measure

    async def _outcome(self, metric: str, turn: Turn, models: Models) -> Outcome:
        entry = self._tool.metrics[metric]
        # The runner has already checked what the standard metrics need.
        if metric not in NEEDS and (skipped := lacking(turn, entry.needs)):
            return skipped
        if entry.embeds and (skipped := self.embedder.cannot_read(turn)):
            return skipped
        try:
            if self._measure is None:
                raise RuntimeError("The evaluator is not started.")
            async with Exchange(models) as exchange:
                return await self._measure(metric, turn, self._arguments[metric], exchange)
        except NothingToJudgeError as error:
            return error.skipped
        except TooLargeError as error:
            return Skipped(f"The turn does not fit the judge's context. {error}", "too_large")
        except Exception as error:
            logger.debug("%s failed on turn %s", metric, turn.id, exc_info=True)
            return outcome_of_error(error)

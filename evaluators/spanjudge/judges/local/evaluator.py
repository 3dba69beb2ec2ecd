"""The local judge as an evaluator: its options, its version and its life cycle."""

import asyncio
from collections.abc import Sequence
from contextlib import closing

from spanjudge.evaluation.errors import unknown
from spanjudge.evaluation.interface import Evaluator, digest
from spanjudge.evaluation.metrics import LIVE_METRICS
from spanjudge.evaluation.outcomes import Outcome, Skipped
from spanjudge.evaluation.services import Services
from spanjudge.evaluation.turn import Turn

from .calibration import DEFAULT_WEIGHTS, Calibration
from .graph import Floats
from .hub import pin
from .judge import Judge
from .language import is_foreign
from .models import Precision
from .panel import DEFAULT_MODELS, Panel, default_threads

_ROLES = {
    "faithfulness": ("entailer",),
    "answer_relevance": ("reranker", "reader"),
    "context_relevance": ("reranker", "reader"),
}


def local(
    *,
    metrics: Sequence[str] | None = None,
    services: Services | None = None,
    model: str | None = None,
    precision: Precision = "int8",
) -> Evaluator:
    wanted = tuple(metrics or LIVE_METRICS)
    for metric in wanted:
        if metric not in _ROLES:
            raise unknown("metric of the local judge", metric, _ROLES)
    names = DEFAULT_MODELS | ({"entailer": model} if model else {})
    sources = {role: pin(name) for role, name in names.items()}
    calibration = Calibration.read(DEFAULT_WEIGHTS)
    running: list[Judge] = []

    async def start() -> None:
        panel = Panel(sources, precision, default_threads())
        running.append(Judge(panel, calibration))
        for role in {role for metric in wanted for role in _ROLES[metric]}:
            await asyncio.to_thread(getattr, panel, role)

    async def stop() -> None:
        if running:
            running.pop().panel.close()

    def judge_now(turn: Turn, asked: tuple[str, ...]) -> dict[str, Outcome]:
        if is_foreign(f"{turn.question} {turn.answer}"):
            return dict.fromkeys(asked, Skipped("The local judge reads English only.", "language"))
        return {metric: getattr(running[0], metric)(turn) for metric in asked}

    async def judge(turn: Turn, asked: tuple[str, ...]) -> dict[str, Outcome]:
        return await asyncio.to_thread(judge_now, turn, asked)

    version = digest(
        [each.revision for each in sources.values()], precision, calibration.model_dump()
    )
    return Evaluator("local", version, wanted, judge, concurrency=4, start=start, stop=stop)


def embed(texts: Sequence[str], model: str | None = None) -> Floats:
    """A unit vector for each text. This blocks, and on first use downloads the model."""
    sources = {"embedder": pin(model or DEFAULT_MODELS["embedder"])}
    with closing(Panel(sources, "int8", default_threads())) as panel:
        return panel.embedder.embed(texts)

"""The local judge as an evaluator: its options, its version and its life cycle."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import get_args

from spanjudge.evaluation.errors import InputError, unknown
from spanjudge.evaluation.interface import Evaluator, digest
from spanjudge.evaluation.metrics import LIVE_METRICS, NEEDS
from spanjudge.evaluation.outcomes import Outcome, Score, Skipped
from spanjudge.evaluation.services import Services
from spanjudge.evaluation.turn import Turn

from .calibration import DEFAULT_WEIGHTS, Calibration
from .graph import Floats
from .hub import Source, pin
from .judge import Judge
from .language import foreign_part
from .models import Precision
from .panel import DEFAULT_MODELS, Panel, default_threads

# Raise this with any change to the rules or signals that the fitted weights do not reflect.
_RULES = 2
_ROLES = {
    "faithfulness": ("entailer", "reader"),
    "answer_relevance": ("reranker", "reader", "embedder"),
    "context_relevance": ("reranker", "reader", "embedder"),
    "context_precision": ("entailer", "reader"),
    "context_recall": ("entailer", "reader"),
    "correctness": ("entailer", "reader"),
}


def local(
    *,
    metrics: Sequence[str] | None = None,
    services: Services | None = None,
    model: str | None = None,
    reranker: str | None = None,
    reader: str | None = None,
    embedder: str | None = None,
    weights: str | None = None,
    risk_limit: float | None = None,
    precision: Precision = "int8",
    any_language: bool = False,
    threads: int | None = None,
) -> Evaluator:
    """The judge that runs on this machine. docs/local-judge.md describes the options.

    Each model is a name on the Hugging Face hub, `NAME@REVISION` or a folder; `model` is the one
    for natural language inference. It spends nothing, so it has no use for `services`.
    """
    wanted = tuple(metrics or LIVE_METRICS)
    for metric in set(wanted) - _ROLES.keys():
        raise unknown("metric of the local judge", metric, _ROLES)
    if precision not in get_args(Precision):
        raise unknown("precision", str(precision), get_args(Precision))
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise InputError(f"threads must be a whole number above 0, not {threads!r}.")
    calibration = Calibration.read(weights or DEFAULT_WEIGHTS)
    if risk_limit is not None:
        if not (isinstance(risk_limit, float) and 0 < risk_limit < 1):
            raise InputError(f"risk_limit must lie between 0 and 1, not {risk_limit!r}.")
        calibration = calibration.model_copy(update={"risk_limit": risk_limit})
    named = {"entailer": model, "reranker": reranker, "reader": reader, "embedder": embedder}
    sources = {role: pin(str(name or DEFAULT_MODELS[role])) for role, name in named.items()}
    revisions = {role: source.revision for role, source in sources.items()}
    threads = threads or default_threads()
    session = _Session(wanted, sources, precision, threads, calibration, any_language)
    return Evaluator(
        "local",
        digest(_RULES, revisions, precision, calibration.model_dump(), any_language),
        wanted,
        session.judge,
        concurrency=threads + 1,  # one turn is prepared while the others keep the cores busy
        start=session.start,
        stop=session.stop,
    )


@dataclass
class _Session:
    metrics: tuple[str, ...]
    sources: dict[str, Source]
    precision: Precision
    threads: int
    calibration: Calibration
    any_language: bool
    _panel: Panel | None = None

    def _open(self) -> Panel:
        self._panel = self._panel or Panel(self.sources, self.precision, self.threads)
        return self._panel

    async def start(self) -> None:
        panel = self._open()
        for role in dict.fromkeys(role for metric in self.metrics for role in _ROLES[metric]):
            await _in_daemon_thread(partial(getattr, panel, role))

    async def stop(self) -> None:
        if self._panel:
            self._panel.close()
        self._panel = None

    async def judge(self, turn: Turn, metrics: tuple[str, ...]) -> dict[str, Outcome]:
        judge = Judge(self._open(), self.calibration)
        return await asyncio.to_thread(lambda: {m: self._outcome(judge, turn, m) for m in metrics})

    def _outcome(self, judge: Judge, turn: Turn, metric: str) -> Outcome:
        if not self.any_language and (part := foreign_part(turn, NEEDS[metric])):
            return Skipped(f"The local judge reads English only, and {part} is not.", "language")
        outcome: Outcome = getattr(judge, metric)(turn)
        if isinstance(outcome, Score):
            outcome = _rounded(outcome)
        fitted = self.calibration.fitted_for
        if isinstance(outcome, Score) and any(
            fitted.get(role) != self.sources[role].revision for role in _ROLES[metric]
        ):
            reason = f"{outcome.reason}\nThe weights were fitted for other models than these."
            return replace(outcome, reason=reason, details={**outcome.details, "calibrated": False})
        return outcome


def _rounded(score: Score) -> Score:
    """Backends show every digit, and 0.00004 as 4e-5, which at a glance is a high score."""
    each = tuple(round(value, 4) for value in score.context_scores)
    digits = 4 if each or score.value >= 0.01 else 2
    return replace(score, value=round(score.value, digits), context_scores=each)


async def _in_daemon_thread(work: Callable[[], object]) -> None:
    """Like `asyncio.to_thread`, but Ctrl-C does not wait for a long download to end."""
    done: Future[object] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(done)


def embed(texts: Sequence[str], model: str | None = None) -> Floats:
    """A unit vector for each text. This blocks, and on first use downloads the model."""
    sources = {"embedder": _pin_once(model or DEFAULT_MODELS["embedder"])}
    with closing(Panel(sources, "int8", default_threads())) as panel:
        return panel.embedder.embed(texts)


_pin_once = cache(pin)

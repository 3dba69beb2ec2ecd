"""`spanjudge demo`."""

import math
import random
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from spanjudge.demo import PROJECT, bad_release, material
from spanjudge.demo.live_loop import LiveLoop, live_loop
from spanjudge.demo.models import DEFAULT_MODEL, LocalModel, Model, RemoteModel
from spanjudge.evaluation import Outcome, Score, Skipped
from spanjudge.evaluation.diagnosis import FAULTS
from spanjudge.evaluation.errors import UnavailableError
from spanjudge.evaluation.results import Judgement, tally
from spanjudge.phoenix.address import project_link, trace_link

from .demo_drift import show_bad_release
from .output import brief, complain, emit, progress_bars, say
from .phoenix import stay_up
from .tables import count_causes, show_causes, show_summary, show_worst

_SECONDS = 100
_DRIFT_SECONDS = 240
_FEW = 50


def run_demo(
    corpus: Path | None,
    questions_file: Path | None,
    limit: int | None,
    model: str | None,
    base_url: str | None,
    port: int,
    drift: bool,
    as_json: bool,
) -> None:
    passages, questions = material.load(corpus, questions_file, complain)
    deadline = time.monotonic() + _DRIFT_SECONDS
    if drift:
        limit = limit or bad_release.QUESTIONS
        bad_release.check_material(passages, questions[:limit])
    available = len(questions)
    if available > _FEW:  # only some will be asked, and they should not all share one topic
        questions = random.Random(0).sample(questions, min(limit or available, available))
    questions = questions[:limit]
    remote = RemoteModel(base_url, model) if base_url else None

    @cache
    def load_model() -> Model:
        loaded = remote or LocalModel(model or DEFAULT_MODEL)
        return bad_release.CachedModel(loaded) if drift else loaded

    complain(f"Starting Phoenix, a worker, and a RAG app over {len(passages):,} passages…")

    with live_loop(passages, load_model, port) as loop:
        url = loop.phoenix.url
        complain(f"Phoenix is at {url}. Scores appear there and here as the answers come in.\n")
        if drift:
            show_bad_release(loop, passages, questions, load_model(), deadline, as_json)
        else:
            _show_live_scores(loop, questions, available, math.inf if limit else _SECONDS, as_json)
        tell = complain if as_json else say
        tell(f"\nEvery trace, with its scores: {project_link(url, PROJECT)}")
        if not loop.phoenix.process:
            return
        if sys.stdin.isatty() and sys.stdout.isatty():
            tell("Phoenix stays up for browsing. Press Ctrl-C to stop.")
            with suppress(KeyboardInterrupt):
                stay_up(loop.phoenix)
        else:
            tell("Phoenix stops now. To browse it again, run: spanjudge phoenix")


def _show_live_scores(
    loop: LiveLoop, questions: list[str], available: int, seconds: float, as_json: bool
) -> None:
    url = loop.phoenix.url
    judged: list[Judgement] = []
    with progress_bars() as progress:
        for asked, judgements in loop.run(questions, seconds):
            judged += judgements
            for judgement in judgements:
                _show(judgement, as_json)
            if sys.stderr.isatty():  # elsewhere the lines themselves show the progress
                progress("Answered", asked, len(questions))
                progress("Scored", len(judged), asked)
    if asked < available:
        complain(f"Asked {asked:,} of the {available:,} questions. --limit N asks more.")
    if not any(counts.scored for counts in tally(judged).values()):
        raise UnavailableError("Nothing could be judged. `spanjudge status` says why.")
    if not as_json:
        show_summary(tally(judged))
        show_causes(count_causes(judged))
        show_worst((trace_link(url, j.turn.id), j.turn, j.outcomes) for j in judged)
        faulty = (j.turn.id for j in judged if j.cause in FAULTS)
        say(f"\nTo diagnose one trace: spanjudge explain {next(faulty, judged[0].turn.id)[:8]}")


def _show(judgement: Judgement, as_json: bool) -> None:
    turn = judgement.turn
    if as_json:
        for row in judgement.rows():
            emit(row | {"question": turn.question, "answer": turn.answer})
        return
    cells = [f"{metric} {_cell(outcome):<7}" for metric, outcome in judgement.outcomes.items()]
    failing = any(isinstance(o, Score) and not o.passed for o in judgement.outcomes.values())
    say(brief(turn.question, 100))
    say(
        "    " + " ".join([*cells, judgement.cause or ""]).rstrip(),
        "yellow" if failing else "green",
    )


def _cell(outcome: Outcome) -> str:
    if isinstance(outcome, Score):
        return f"{outcome.value:.2f}"
    return outcome.code if isinstance(outcome, Skipped) else "failed"

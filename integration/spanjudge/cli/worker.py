"""`spanjudge worker`."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from spanjudge.evaluation import Score
from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.results import Judgement
from spanjudge.settings import load_settings
from spanjudge.store.results import is_worth_retrying
from spanjudge.worker.logs import configure_logs
from spanjudge.worker.runs import drain, follow_run, start_run
from spanjudge.worker.service import open_worker
from spanjudge.worker.sources import BackfillRequest

from .moments import moment
from .output import brief, emit, progress_bars
from .status import show_status


def work(
    options: Mapping[str, Any],
    since: str | None,
    replace: bool,
    retry: bool,
    cap: Mapping[str, int | None],
    once: bool,
    as_json: bool,
) -> None:
    settings = load_settings(options)
    if replace and since is None:
        raise InputError("--replace needs --since, to say which traces to judge again.")
    backfill = None if since is None else BackfillRequest(moment(since), since, replace)
    own = {name: value for name, value in cap.items() if value is not None}
    if own and not (backfill or retry):
        raise InputError(
            "--max-calls and --max-tokens need --since or --retry. The daily cap is a setting."
        )
    run_cap = settings.budget.model_copy(update=own)
    scored, failure = False, None
    stopped = asyncio.Event()

    def on_judgement(judgement: Judgement) -> None:
        nonlocal scored, failure
        for outcome in judgement.outcomes.values():
            scored |= isinstance(outcome, Score)
            failure = outcome if is_worth_retrying(outcome) else failure
        try:
            for row in judgement.rows() if as_json else ():
                emit(row)
        except BrokenPipeError:
            stopped.set()

    async def main() -> None:
        async with open_worker(settings, once, on_judgement) as worker:
            with progress_bars() as progress:
                if backfill or retry:
                    await start_run(worker, backfill, retry, run_cap, progress)
                await follow_run(worker, progress)
            await (drain(worker) if once else stopped.wait())
        if stopped.is_set():
            raise BrokenPipeError

    configure_logs(sys.stderr)
    if not once:
        with suppress(KeyboardInterrupt):  # the usual way to stop it
            asyncio.run(main())
        return
    asyncio.run(main())
    if not as_json:
        show_status([], as_json=False)
    if failure and not scored:
        raise UnavailableError(f"Nothing could be judged. {brief(failure.reason)}")

"""`spanjudge worker`."""

import asyncio
import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from spanjudge.evaluation import Failed, Score
from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.results import Judgement
from spanjudge.settings import load_settings
from spanjudge.worker.logs import configure_logs
from spanjudge.worker.runs import drain, follow_run, start_run
from spanjudge.worker.service import open_worker
from spanjudge.worker.sources import BackfillRequest

from .output import brief, emit, progress_bars
from .status import show_status

_UNITS = {"seconds": 1, "minutes": 60, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def work(
    options: Mapping[str, Any],
    since: str | None,
    replace: bool,
    retry: bool,
    once: bool,
    as_json: bool,
) -> None:
    settings = load_settings(options)
    if replace and since is None:
        raise InputError("--replace needs --since, to say which traces to judge again.")
    backfill = None if since is None else BackfillRequest(_moment(since), since, replace)
    scored, failure = False, None

    def on_judgement(judgement: Judgement) -> None:
        nonlocal scored, failure
        for outcome in judgement.outcomes.values():
            scored |= isinstance(outcome, Score)
            failure = outcome if isinstance(outcome, Failed) else failure
        for row in judgement.rows() if as_json else ():
            emit(row)

    async def main() -> None:
        async with open_worker(settings, once, on_judgement) as worker:
            with progress_bars() as progress:
                if backfill or retry:
                    await start_run(worker, backfill, retry, progress)
                await follow_run(worker, progress)
            await (drain(worker) if once else asyncio.Event().wait())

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


def _moment(wording: str) -> float:
    text = wording.strip().lower()
    if text == "all":
        return 0.0
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+)(?: ago)?", text):
        for unit, seconds in _UNITS.items():
            if unit.startswith(ago[2]):
                return max(time.time() - float(ago[1]) * seconds, 0.0)
    try:
        moment = datetime.fromisoformat(wording.strip()).timestamp()  # local, unless it has a zone
    except (ValueError, OverflowError):
        raise InputError(
            f"Cannot read --since {wording!r}. Write 30m, 2h, 7d, 2027-01-31, "
            "2027-01-31T09:00Z or all."
        ) from None
    if moment > time.time():
        raise InputError(f"--since {wording} lies in the future.")
    return max(moment, 0.0)

"""The demo's worker process. It reads no settings, so that it can never write to production."""

import asyncio
import signal
import sys
from contextlib import suppress

from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.processes import exit_with_parent
from spanjudge.settings import PhoenixSettings, Settings, make_state_folder
from spanjudge.worker.logs import configure_logs
from spanjudge.worker.service import open_worker

from . import PROJECT


async def _work(url: str) -> None:
    stop = asyncio.current_task()
    assert stop
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.cancel)
    settings = Settings(projects=(PROJECT,), phoenix=PhoenixSettings(url=url))
    with suppress(asyncio.CancelledError):
        async with open_worker(settings, once=False, on_judgement=lambda _: None):
            await asyncio.Event().wait()


if __name__ == "__main__":
    exit_with_parent()
    # Standard error stays free for the progress of downloads.
    with (make_state_folder() / "demo-worker.log").open("w") as log:
        configure_logs(log)
        try:
            asyncio.run(_work(sys.argv[1]))
        except (InputError, UnavailableError) as error:
            sys.exit(str(error))

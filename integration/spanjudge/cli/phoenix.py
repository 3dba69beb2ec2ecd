"""`spanjudge phoenix`."""

import time
from contextlib import suppress

from spanjudge.phoenix.embedded import EmbeddedPhoenix, embedded_phoenix
from spanjudge.settings import make_state_folder

from .output import complain, emit, say


def serve(port: int, as_json: bool) -> None:
    with suppress(KeyboardInterrupt), embedded_phoenix(make_state_folder(), port) as phoenix:
        complain("Starting Phoenix…" if phoenix.process else "This folder's Phoenix is up already.")
        phoenix.wait_until_ready()
        if phoenix.process and port and not phoenix.url.endswith(f":{port}"):
            complain(
                f"Port {port} is in use. Set PHOENIX_COLLECTOR_ENDPOINT={phoenix.url} in apps."
            )
        if as_json:
            emit({"url": phoenix.url})
        else:
            say(f"Phoenix is at {phoenix.url}")
        stay_up(phoenix)


def stay_up(phoenix: EmbeddedPhoenix) -> None:
    while phoenix.process:
        phoenix.check_alive()
        time.sleep(0.5)

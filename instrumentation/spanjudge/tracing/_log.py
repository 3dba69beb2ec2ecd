"""Our own trouble is logged, never raised into the app, and never floods its log."""

import logging
import math
import time

logger = logging.getLogger("spanjudge.tracing")

_QUIET_SECONDS = 60.0
_last_said: dict[str, float] = {}


def warn(message: str, detail: object = "", *, traceback: bool = False) -> None:
    """Log `message` at most once a minute. What varies between repeats goes in `detail`."""
    now = time.monotonic()
    if now - _last_said.get(message, -math.inf) >= _QUIET_SECONDS:
        _last_said[message] = now
        logger.warning("spanjudge: %s%s", message, detail and f": {detail}", exc_info=traceback)


def failed(doing: str) -> None:
    """Report the exception being handled, which came from our code."""
    warn(f"failed while {doing}; the app is not affected", traceback=True)


def forget_warnings() -> None:
    _last_said.clear()

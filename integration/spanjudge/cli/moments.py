"""The value of `--since`."""

import re
import time
from datetime import datetime

from spanjudge.evaluation.errors import InputError

_UNITS = {"seconds": 1, "minutes": 60, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def moment(wording: str) -> float:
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

"""Structured logs: one JSON object a line, or plain lines on a terminal."""

import json
import logging
from datetime import UTC, datetime
from typing import Any, TextIO

logger = logging.getLogger("spanjudge.worker")


def log(level: int, event: str, message: str, **fields: Any) -> None:
    """Never pass users' text: logs are outside retention and `erase`."""
    logger.log(level, "%s", message, extra={"fields": {"event": event, **fields}})


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def configure_logs(stream: TextIO) -> None:
    handler = logging.StreamHandler(stream)
    plain = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")
    handler.setFormatter(plain if stream.isatty() else _JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("spanjudge").setLevel(logging.INFO)
    # DBOS adds a handler of its own unless it finds one.
    logging.getLogger("dbos").addHandler(handler)
    logging.getLogger("dbos").propagate = False

"""Run by test_manners.py: `spanjudge score` in a process that watches what the libraries do."""

import asyncio
import atexit
import json
import logging
import os
import runpy
import sys
from pathlib import Path

from opentelemetry import trace

hosts = set()


def watch(event, details):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = os.fsdecode(details[0] if event == "socket.getaddrinfo" else details[1][0])
        hosts.add(host)
        if host != "127.0.0.1":
            raise OSError("This test lets nothing leave the machine.")


def state():
    loop = asyncio.BaseEventLoop
    return {
        "asyncio": repr([asyncio.run, asyncio.Task, loop.run_until_complete, loop._run_once]),
        "loop policy": repr(asyncio.DefaultEventLoopPolicy.get_event_loop),
        "tracer provider": type(trace.get_tracer_provider()).__name__,
        "root log handlers": len(logging.root.handlers),
    }


def write_report(path, before, environment):
    changed = {name for name, value in os.environ.items() if environment.get(name) != value}
    found = {"before": before, "after": state(), "hosts": list(hosts), "variables": list(changed)}
    path.write_text(json.dumps(found))


# Registered first, so that it runs last: the libraries send their telemetry at exit.
atexit.register(write_report, Path(sys.argv.pop(1)), state(), dict(os.environ))
sys.addaudithook(watch)
runpy.run_module("spanjudge.cli", run_name="__main__")

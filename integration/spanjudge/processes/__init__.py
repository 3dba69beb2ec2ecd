"""Child processes that never outlive the command that started them, and loopback addresses."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 15


@contextmanager
def child(
    module: str, *arguments: str, log: Path | None, env: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module that calls `exit_with_parent`, and stop it on the way out.

    Its output goes to the log, or else to our standard error.
    """
    with log.open("wb") if log else nullcontext(sys.stderr.buffer) as output:
        process = subprocess.Popen(
            # -P: a file in the user's folder must not stand in for a library.
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=env,
            # Ctrl-C reaches only us, so that children stop in order.
            start_new_session=True,
        )
    with process:
        try:
            yield process
        finally:
            try:
                process.terminate()
                process.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                pass
            finally:
                process.kill()


def exit_with_parent() -> None:
    """Stop when standard input closes, as it does even if the parent dies by kill -9."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def free_port(preferred: int = 0) -> int:
    """The preferred loopback port if it is free, and any free one otherwise."""
    try:
        probe = socket.create_server((LOOPBACK, preferred))
    except OSError:
        probe = socket.create_server((LOOPBACK, 0))
    with probe:
        return int(probe.getsockname()[1])


def last_lines(log: Path, count: int = 8) -> str:
    return "\n".join(log.read_text(errors="replace").strip().splitlines()[-count:])

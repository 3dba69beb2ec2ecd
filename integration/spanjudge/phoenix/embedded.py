"""A Phoenix server on loopback, as a child process, with its data in the state folder."""

import os
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from spanjudge.evaluation.errors import UnavailableError, needs_extra
from spanjudge.processes import LOOPBACK, child, free_port, last_lines

DEFAULT_PORT = 6006
_GRPC_PORT = 4317
_START_SECONDS = 300

_NO_OUTSIDE_REQUESTS = {
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
}


@dataclass(frozen=True)
class EmbeddedPhoenix:
    url: str
    log: Path
    process: subprocess.Popen[bytes] | None = None
    """None when another command in this folder started the server."""

    def check_alive(self) -> None:
        if self.process and self.process.poll() is not None:
            raise UnavailableError(f"Phoenix stopped. From {self.log}:\n{last_lines(self.log)}")

    def wait_until_ready(self) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.check_alive()
            try:
                direct.open(f"{self.url}/healthz", timeout=5).close()
                return
            except OSError:
                time.sleep(0.2)
        raise UnavailableError(f"Phoenix did not start in {_START_SECONDS} s. See {self.log}.")


def running_url(state: Path) -> str | None:
    """The address of this folder's embedded Phoenix, if one is up."""
    address = state / "phoenix" / "url"
    if not address.exists():
        return None
    try:
        with FileLock(state / "phoenix" / "lock", blocking=False):
            return None
    except Timeout:
        return address.read_text()


@contextmanager
def embedded_phoenix(
    state: Path, port: int = DEFAULT_PORT, env: dict[str, str] | None = None
) -> Iterator[EmbeddedPhoenix]:
    """Start the server, on another port if this one is taken, or join the one that is up.

    It returns at once, so that other slow starts can overlap; call `wait_until_ready`.
    """
    folder = state / "phoenix"
    log = folder / "server.log"
    if url := running_url(state):
        yield EmbeddedPhoenix(url, log)
        return
    with needs_extra("phoenix", "The embedded Phoenix"):
        version("arize-phoenix")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock", timeout=10):
        port = free_port(port)
        url = f"http://{LOOPBACK}:{port}"
        (folder / "url").write_text(url)
        # An inherited PHOENIX_SQL_DATABASE_URL would point this server at someone's real data.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PHOENIX_", "OTEL_"))}
        own = {
            "PHOENIX_HOST": LOOPBACK,
            "PHOENIX_PORT": str(port),
            # Only the server on the usual port claims the usual gRPC port too.
            "PHOENIX_GRPC_PORT": str(free_port(_GRPC_PORT if port == DEFAULT_PORT else 0)),
            "PHOENIX_WORKING_DIR": str(folder.resolve()),
        }
        environment = inherited | _NO_OUTSIDE_REQUESTS | own | (env or {})
        with child("spanjudge.phoenix.launcher", log=log, env=environment) as process:
            yield EmbeddedPhoenix(url, log, process)

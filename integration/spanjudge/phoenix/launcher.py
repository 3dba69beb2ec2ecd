"""The embedded Phoenix's own process. Nothing else imports the `phoenix` package: it takes 9 s."""

import sys
from importlib import import_module
from typing import Any

from spanjudge.processes import exit_with_parent


def _keep_grpc_on_loopback() -> None:
    """Phoenix binds gRPC to every interface, whatever PHOENIX_HOST says."""
    aio = import_module("grpc.aio")
    create = aio.server

    def create_on_loopback(*args: Any, **kwargs: Any) -> Any:
        server = create(*args, **kwargs)
        add = server.add_insecure_port
        server.add_insecure_port = lambda address: add(f"127.0.0.1:{address.rpartition(':')[2]}")
        return server

    aio.server = create_on_loopback  # type: ignore[attr-defined]


if __name__ == "__main__":
    exit_with_parent()
    _keep_grpc_on_loopback()
    sys.argv = ["phoenix", "serve"]
    import_module("phoenix.server.main").main()

"""The `spanjudge` command. Each command imports what it needs when it runs."""

import sys


def main() -> None:
    try:
        from .app import app
    except ModuleNotFoundError:
        print(
            "Only spanjudge's tracing is installed. For its commands, "
            "from the spanjudge folder run: pip install '.[local,worker]'",
            file=sys.stderr,
        )
        sys.exit(3)
    app()

"""The folder that holds this project's state."""

from pathlib import Path

from spanjudge.evaluation.errors import UnavailableError

STATE = Path(".spanjudge")


def make_state_folder() -> Path:
    """The folder holds users' text, so it is private and keeps itself out of git."""
    try:
        STATE.mkdir(mode=0o700, exist_ok=True)
        (STATE / ".gitignore").write_text("*\n")
    except OSError as error:
        raise UnavailableError(f"Cannot write the state folder {STATE}: {error}") from error
    return STATE

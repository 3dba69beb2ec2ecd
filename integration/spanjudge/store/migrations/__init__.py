"""The store's migrations, which run by themselves when a store is opened."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection

from spanjudge.evaluation.errors import UnavailableError


def upgrade(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise UnavailableError(
            f"A newer spanjudge wrote this store. Upgrade spanjudge. ({error})"
        ) from error

"""Opening the store, and running one function in one transaction."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, Connection, Table, create_engine, event, exc, inspect, make_url, text

from spanjudge.evaluation.errors import InputError, UnavailableError, needs_extra
from spanjudge.settings import STATE, Settings, make_state_folder

from .schema import REVISION

if TYPE_CHECKING:
    from sqlalchemy.dialects.postgresql import Insert

P = ParamSpec("P")
T = TypeVar("T")

logger = logging.getLogger("spanjudge.store")

SQLITE_FILE = STATE / "spanjudge.db"
_MIGRATION_LOCK = 0x5350414E


class StoreUnavailableError(UnavailableError):
    pass


def store_exists(settings: Settings) -> bool:
    return settings.database_url is not None or SQLITE_FILE.exists()


def open_existing(settings: Settings) -> "Database":
    if not store_exists(settings):
        raise InputError("There is no store here. Run this in the worker's folder.")
    return Database(settings)


def upsert(connection: Connection, table: Table) -> "Insert":
    """An INSERT that can take ON CONFLICT, which both databases spell alike."""
    statement: Insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(
        table
    )
    return statement


class Database:
    def __init__(self, settings: Settings) -> None:
        self.url = _url(settings)
        self.embedded = self.url.get_backend_name() == "sqlite"
        with needs_extra("postgres", "A PostgreSQL store"):
            self._engine = create_engine(
                self.url,
                pool_size=8,
                pool_pre_ping=not self.embedded,
                hide_parameters=True,  # they are users' text, and errors get logged
                connect_args={"timeout": 30} if self.embedded else {"connect_timeout": 10},
            )
        # SQLite makes a blocked writer poll. Queueing our own writers is much quicker.
        self._one_writer: AbstractContextManager[Any] = nullcontext()
        if self.embedded:
            self._one_writer = threading.Lock()
            event.listen(self._engine, "connect", _configure_sqlite)
        self._migrate()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise StoreUnavailableError(f"The store cannot be used: {cause}") from error
        except exc.DatabaseError as error:
            if type(error) is not exc.DatabaseError:  # its subclasses are faults of ours
                raise
            raise UnavailableError(f"The store is damaged: {error.orig}") from error

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._one_writer, self.reading() as connection:
            if self.embedded:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    async def read(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await _in_thread(self.reading, lambda c: work(c, *args, **kwargs))

    async def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await _in_thread(self.writing, lambda c: work(c, *args, **kwargs))

    async def write_patiently(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Wait out a restart of the database, for work that would cost money to redo."""
        while True:
            try:
                return await self.write(work, *args, **kwargs)
            except StoreUnavailableError as error:
                logger.warning("%s", error)
                await asyncio.sleep(1)

    def _migrate(self) -> None:
        with self.reading() as connection:
            if (
                inspect(connection).has_table("spanjudge_version")
                and connection.scalar(text("SELECT version_num FROM spanjudge_version")) == REVISION
            ):
                return
        from .migrations import upgrade

        with self.writing() as connection:
            if not self.embedded:  # several workers may start at once
                connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            upgrade(connection)


async def _in_thread(
    transaction: Callable[[], AbstractContextManager[Connection]], work: Callable[[Connection], T]
) -> T:
    def run() -> T:
        with transaction() as connection:
            return work(connection)

    return await asyncio.to_thread(run)


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        make_state_folder()
        return URL.create("sqlite", database=str(SQLITE_FILE.resolve()))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError("The database URL must look like postgresql://user:password@host/name")
    return url.set(drivername="postgresql+psycopg")


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `writing` begins its own transactions
    # secure_delete: erased text must not linger in free pages.
    for pragma in ("journal_mode=WAL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")

import os

import pytest

from support.folder import Folder
from support.phoenix import real_phoenix
from support.postgres import Postgres

# Tests must never reach a backend or spend a key that the environment names.
_FOREIGN = ("PHOENIX_", "LANGFUSE_", "OPENAI_", "AZURE_OPENAI_", "OTEL_", "OPENINFERENCE_")
for name in [name for name in os.environ if name.startswith((*_FOREIGN, "SPANJUDGE_"))]:
    del os.environ[name]


@pytest.fixture
def folder(tmp_path):
    """A user's working folder."""
    with Folder(tmp_path) as folder:
        yield folder


@pytest.fixture(scope="session")
def phoenix(tmp_path_factory):
    with real_phoenix(tmp_path_factory.mktemp("phoenix")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.installed():
        if os.environ.get("CI"):
            pytest.fail("CI must install PostgreSQL")
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as server:
        yield server

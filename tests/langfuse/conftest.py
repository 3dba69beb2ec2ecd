import pytest

from spanjudge.langfuse.address import connect
from spanjudge.settings import LangfuseSettings
from support.fake_langfuse import PUBLIC_KEY, SECRET_KEY, FakeLangfuse


@pytest.fixture
def fake():
    with FakeLangfuse() as server:
        yield server


@pytest.fixture
def settings(fake):
    return LangfuseSettings(
        url=fake.url, public_key=PUBLIC_KEY, secret_key=SECRET_KEY, requests_per_minute=60_000
    )


@pytest.fixture
async def langfuse(settings):
    async with connect(settings) as connection:
        yield connection

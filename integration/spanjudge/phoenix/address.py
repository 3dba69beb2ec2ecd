"""Where Phoenix is."""

from urllib.parse import quote

from spanjudge.settings import STATE, PhoenixSettings

from .api import Phoenix
from .embedded import DEFAULT_PORT, running_url


def connect(settings: PhoenixSettings) -> Phoenix:
    url = settings.url or running_url(STATE) or f"http://localhost:{DEFAULT_PORT}"
    return Phoenix(url, settings.api_key.get_secret_value() if settings.api_key else None)


def project_link(url: str, project: str) -> str:
    return f"{url}/redirects/projects/{quote(project, safe='')}"


def trace_link(url: str, trace_id: str) -> str:
    return f"{url}/redirects/traces/{trace_id}"

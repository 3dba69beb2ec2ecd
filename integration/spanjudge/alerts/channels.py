"""The ways out. An address is a secret, so no error and no log line may hold it."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import urlsplit

import aiohttp

from spanjudge.evaluation.errors import InputError, UnavailableError, needs_extra
from spanjudge.processes import is_loopback
from spanjudge.settings import AlertSettings

from .messages import Message

_TIMEOUT_SECONDS = 15


class Channel(Protocol):
    @property
    def name(self) -> str: ...

    async def send(self, message: Message) -> None:
        """Raises `UnavailableError` unless the receiver confirms it."""


@dataclass(frozen=True)
class Webhook:
    name: str
    url: str = field(repr=False)

    async def send(self, message: Message) -> None:
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
        headers = {"Idempotency-Key": message.key}
        try:
            async with (
                aiohttp.ClientSession(
                    timeout=timeout, trust_env=not is_loopback(urlsplit(self.url).hostname or "")
                ) as session,
                # A redirect would turn the POST into a GET, and lose the message with a 200.
                session.post(
                    self.url, json=message.record, headers=headers, allow_redirects=False
                ) as reply,
            ):
                status = reply.status
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise UnavailableError(
                f"The webhook did not answer ({type(error).__name__})."
            ) from None
        if not 200 <= status < 300:
            raise UnavailableError(f"The webhook answered with status {status}.")


@dataclass(frozen=True)
class AppriseService:
    name: str
    apprise: Any = field(repr=False)

    async def send(self, message: Message) -> None:
        sent = await asyncio.to_thread(
            self.apprise.notify,
            message.body,
            message.title,
            notify_type=message.severity,
            body_format="text",
        )
        if not sent:
            raise UnavailableError(f"{self.apprise[0].service_name} did not take the message.")


def open_channels(settings: AlertSettings) -> list[Channel]:
    return [
        Webhook(name, url) if name == "webhook" else _apprise(name, url)
        for name, url in settings.addresses.items()
    ]


def _apprise(name: str, url: str) -> AppriseService:
    with needs_extra("worker", "SPANJUDGE_ALERT_URLS is set, and Apprise"):
        import apprise
    for library in ("apprise", "urllib3"):  # both quote addresses in their warnings
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="spanjudge", app_desc="spanjudge"))
    if not service.add(url):
        raise InputError(
            f"SPANJUDGE_ALERT_URLS: Apprise cannot read address number {name.split()[-1]}. "
            "Write each as Apprise does, such as slack://… or mailto://…, with spaces between them."
        )
    return AppriseService(name, service)

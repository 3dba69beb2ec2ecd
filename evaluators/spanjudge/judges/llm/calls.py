"""Sending a turn's calls together."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial

from spanjudge.judges.client import ChatMessage, JudgeClient

from .form import Reply, Schema, checked

Call = tuple[Sequence[ChatMessage], Schema]


async def ask_all(client: JudgeClient, calls: Iterable[Call]) -> list[Reply]:
    """An error is raised only when all calls are over, so that each is charged and cached."""
    replies = await asyncio.gather(
        *(client.chat(said, schema=form, parse=partial(checked, form)) for said, form in calls),
        return_exceptions=True,
    )
    for reply in replies:
        if isinstance(reply, BaseException):
            raise reply
    return [reply for reply in replies if isinstance(reply, dict)]

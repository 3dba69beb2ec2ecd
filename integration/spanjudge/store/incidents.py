"""Incidents, and the messages about them that a channel has yet to confirm."""

import time
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection, delete, exists, func, insert, select, update

from spanjudge.stats.findings import Change, Direction, Level, Suspect

from .drift_schema import incidents, notices
from .observations import Key

Kind = Literal[
    "quality", "judge", "floor", "stopped", "backlog", "failing", "budget", "delivery", "test"
]
Ending = Literal["recovered", "accepted", "settled", "lost", "retired"]

_LEASE_SECONDS = 45
"""Longer than any attempt to send. After a crash, another worker waits this long."""
_LONGEST_BACKOFF = 300
_GIVE_UP_SECONDS = 7 * 86_400


class Movement(BaseModel):
    """One stream's part in an incident."""

    evaluator: str
    metric: str
    direction: Direction
    worse: bool
    before: Level
    after: Level
    ended: bool = False
    latest: Level | None = None
    """Its level when it ended. None if it ended because its baseline was lost."""

    @classmethod
    def of(cls, evaluator: str, metric: str, change: Change) -> "Movement":
        parts = {name: getattr(change, name) for name in ("direction", "worse", "before", "after")}
        return cls(evaluator=evaluator, metric=metric, **parts)

    def end(self, level: Level | None) -> None:
        self.ended, self.latest = True, level


class Incident(BaseModel):
    id: int = 0
    kind: Kind
    project: str
    environment: str = ""
    evaluator: str = ""
    metric: str = ""
    worse: bool = True
    began: float
    noticed: float = 0.0
    """The time of the turn that raised the alarm."""
    opened_at: float = Field(default_factory=time.time)
    movements: list[Movement] = []
    """The first raised the alarm. Later ones began with it, and send no message of their own."""
    causes: Sequence[str] = ()
    evidence: Sequence[str] = ()
    suspects: Sequence[Suspect] = ()
    examples: Sequence[str] = ()
    """Trace ids."""
    closed_at: float | None = None
    ending: Ending | None = None
    caveat: str = ""
    """What its ending does not mean."""

    @property
    def key(self) -> Key:
        return Key(self.evaluator, self.project, self.environment)

    def concerns(self, key: Key, metric: str) -> bool:
        streams = {
            (self.evaluator, self.metric),
            *((m.evaluator, m.metric) for m in self.movements),
        }
        return key[1:] == self.key[1:] and (key.evaluator, metric) in streams

    @property
    def cause(self) -> str:
        if self.kind not in ("quality", "judge"):
            return self.kind
        return self.causes[0] if self.causes else "unknown"


@dataclass(frozen=True)
class Notice:
    id: int
    key: str
    """The same for every attempt, so that a receiver can drop a repeat."""
    incident: Incident
    """As it stood when the message was due."""


def open_incident(connection: Connection, incident: Incident, channels: Sequence[str]) -> None:
    row = insert(incidents).values(project=incident.project, active=True, details={})
    incident.id = connection.execute(row.returning(incidents.c.id)).scalar_one()
    save(connection, incident)
    _notify(connection, incident, channels)


def save(connection: Connection, incident: Incident, active: bool = True) -> None:
    details = incident.model_dump(mode="json")
    connection.execute(
        update(incidents).filter_by(id=incident.id).values(details=details, active=active)
    )


def close(
    connection: Connection,
    incident: Incident,
    ending: Ending,
    channels: Sequence[str] = (),
    active: bool = False,
) -> None:
    if incident.closed_at is None:
        incident.closed_at, incident.ending = time.time(), ending
        _notify(connection, incident, channels)
    save(connection, incident, active)


def active(connection: Connection) -> list[Incident]:
    chosen = select(incidents.c.details).where(incidents.c.active).order_by(incidents.c.id)
    return [Incident(**details) for details in connection.scalars(chosen)]


def still_open(connection: Connection) -> list[Incident]:
    return [incident for incident in active(connection) if incident.closed_at is None]


def history(connection: Connection, projects: Collection[str], count: int) -> list[Incident]:
    """The latest, and all that are open, oldest first."""
    chosen = select(incidents.c.details).order_by(incidents.c.id.desc())
    if projects:
        chosen = chosen.where(incidents.c.project.in_([*projects, ""]))
    rows = [
        *connection.scalars(chosen.limit(count)),
        *connection.scalars(chosen.where(incidents.c.active)),
    ]
    return [Incident(**details) for _, details in sorted({row["id"]: row for row in rows}.items())]


def last_closed_at(connection: Connection, key: Key) -> float:
    """When the app's last incident ended. The turns before that may be its."""
    found = history(connection, [key.project], 20)
    own = (each for each in found if (each.kind, each.environment) == ("quality", key.environment))
    return max((each.closed_at or 0.0 for each in own), default=0.0)


def _notify(connection: Connection, incident: Incident, channels: Sequence[str]) -> None:
    now, details = time.time(), incident.model_dump(mode="json")
    values = {"incident_id": incident.id, "key": uuid.uuid4().hex, "details": details}
    for channel in channels:
        connection.execute(
            insert(notices).values(**values, channel=channel, created_at=now, due_at=now)
        )


def due_notice(connection: Connection, channel: str) -> int | None:
    """An incident's recovery waits for its alert, but one that is stuck holds up no other."""
    earlier = notices.alias()
    waits = exists().where(
        earlier.c.incident_id == notices.c.incident_id,
        earlier.c.channel == channel,
        earlier.c.id < notices.c.id,
    )
    due = select(notices.c.id).filter_by(channel=channel).where(notices.c.due_at <= time.time())
    notice_id: int | None = connection.scalar(due.where(~waits).order_by(notices.c.id).limit(1))
    return notice_id


def take_notice(connection: Connection, notice_id: int) -> Notice | None:
    """None if another worker was quicker."""
    now = time.time()
    row = connection.execute(
        update(notices)
        .where(notices.c.id == notice_id, notices.c.due_at <= now)
        .values(due_at=now + _LEASE_SECONDS, attempts=notices.c.attempts + 1)
        .returning(notices)
    ).first()
    return Notice(row.id, row.key, Incident(**row.details)) if row else None


def settle_notice(connection: Connection, notice_id: int, error: str | None) -> None:
    own = notices.c.id == notice_id
    if error is None:
        connection.execute(delete(notices).where(own))
    elif attempts := connection.scalar(select(notices.c.attempts).where(own)):
        due_at = time.time() + min(2 ** min(attempts - 1, 10), _LONGEST_BACKOFF)
        connection.execute(update(notices).where(own).values(due_at=due_at, error=error))


def drop_stale_notices(connection: Connection) -> int:
    stale = notices.c.created_at < time.time() - _GIVE_UP_SECONDS
    return connection.execute(delete(notices).where(stale)).rowcount


def unsent(connection: Connection) -> dict[str, tuple[int, str | None]]:
    """By channel, how many messages wait, and why."""
    counts = select(notices.c.channel, func.count(), func.max(notices.c.error))
    rows = connection.execute(counts.group_by(notices.c.channel))
    return {channel: (count, error) for channel, count, error in rows}

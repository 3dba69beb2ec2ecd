"""The tables behind drift alerts. They hold numbers, ids and release labels, and no users' text."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Table, Text

from .schema import _child_of, _required, _serial, metadata


def _key(**options: bool) -> list[Column[str]]:
    """Whose scores these are. The environment is empty where the app names none."""
    return [_required(name, Text, **options) for name in ("evaluator", "project", "environment")]


# A live judgement enters here in the transaction that records it, and gets its `place` in the one
# that shows it to the detectors. So each is seen once, in whatever order they commit.
observations = Table(
    "observations",
    metadata,
    _serial(),
    _child_of("turn_id", "turns.id", nullable=False, index=True),
    *_key(),
    _required("version", Text),
    _required("time", Double),
    _required("judged_at", Double),
    Column("session", Text),
    _required("scores", JSON),
    # By metric: "failed", or the code of a skip that counts against coverage.
    _required("gaps", JSON),
    _required("models", JSON),
    Column("place", BigInteger),
    Index("ix_observations_place", "place", "evaluator", "project", "environment"),
    sqlite_autoincrement=True,
)

watches = Table(
    "watches",
    metadata,
    *_key(primary_key=True),
    _required("state", Text),
    # What `status` and the health checks need, without the weight of the state.
    _required("summary", JSON),
    # The evaluator version that must judge the anchors before any more scores are looked at.
    Column("checking", Text),
    Column("checker", Text),
    # When that check may be tried, or else when the next routine one is due.
    Column("due_at", Double),
)

anchors = Table(
    "anchors",
    metadata,
    _child_of("turn_id", "turns.id", primary_key=True),
    *_key(primary_key=True),
    _required("scores", JSON),
    # Its scores before the judge changed, while that incident is open.
    Column("earlier", JSON(none_as_null=True)),
    # Exempt from retention. Only once there is a baseline for it to vouch for.
    _required("kept", Boolean, default=False),
)

incidents = Table(
    "incidents",
    metadata,
    _serial(),
    _required("project", Text),
    # An accepted incident is closed, but may stay active so that its condition raises no other.
    _required("active", Boolean, index=True),
    _required("details", JSON),
    sqlite_autoincrement=True,
)

# A row is deleted once its channel has confirmed it.
notices = Table(
    "notices",
    metadata,
    _serial(),
    _child_of("incident_id", "incidents.id", nullable=False),
    # "webhook" or "apprise 1": never the address, which is a secret.
    _required("channel", Text),
    _required("key", Text),
    _required("details", JSON),
    _required("created_at", Double),
    _required("due_at", Double),
    _required("attempts", Integer, default=0),
    Column("error", Text),
    sqlite_autoincrement=True,
)

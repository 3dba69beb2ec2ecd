"""The frozen turns by which a change in the judge is told from a change in the app."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from .drift_schema import anchors
from .observations import Key, Scored
from .schema import turns

KEPT_SECONDS = 60 * 86_400
"""After a watch's last score, its anchors are exempt from retention for this long."""


def top_up(connection: Connection, key: Key, offered: Sequence[Row[Any]], size: int) -> None:
    """Fill the set from these observations. It changes only when a turn's text is removed."""
    held = select(anchors.c.turn_id, turns.c.fingerprint).join(turns).where(key.of(anchors))
    present = connection.execute(held.order_by(anchors.c.turn_id)).all()
    if surplus := [row.turn_id for row in present[size:]]:
        connection.execute(delete(anchors).where(key.of(anchors), anchors.c.turn_id.in_(surplus)))
    if len(present) >= size:
        return
    scores = {row.turn_id: row.scores for row in offered}
    # A repeated turn would only repeat one opinion of the judge.
    known = {row.fingerprint for row in present}
    fresh: list[dict[str, Any]] = []
    for turn_id, fingerprint in connection.execute(
        select(turns.c.id, turns.c.fingerprint)
        .where(turns.c.id.in_(scores), turns.c.content.is_not(None))
        .order_by(turns.c.id)
    ):
        if fingerprint not in known and len(present) + len(fresh) < size:
            known.add(fingerprint)
            fresh.append(key._asdict() | {"turn_id": turn_id, "scores": scores[turn_id]})
    if fresh:
        connection.execute(insert(anchors), fresh)


def keep(connection: Connection, key: Key) -> None:
    connection.execute(update(anchors).where(key.of(anchors), ~anchors.c.kept).values(kept=True))


def load(connection: Connection, key: Key) -> list[Scored]:
    columns = (turns.c[name] for name in ("trace_id", "time", "session", "content"))
    rows = connection.execute(
        select(anchors.c.turn_id, anchors.c.scores, *columns)
        .join(turns)
        .where(key.of(anchors), turns.c.content.is_not(None))
        .order_by(anchors.c.turn_id)
    )
    return [Scored.from_row(row) for row in rows]


def rescore(
    connection: Connection,
    key: Key,
    scores: Mapping[int, Mapping[str, float]],
    drop_others: bool = False,
) -> None:
    if drop_others:
        connection.execute(delete(anchors).where(key.of(anchors), anchors.c.turn_id.not_in(scores)))
    if scores:
        connection.execute(
            update(anchors).where(key.of(anchors), anchors.c.turn_id == bindparam("turn")),
            [{"turn": turn_id, "scores": each} for turn_id, each in scores.items()],
        )


def remember_scores(connection: Connection, key: Key) -> None:
    """Set the present scores aside, to know the judge again if it comes back."""
    connection.execute(update(anchors).where(key.of(anchors)).values(earlier=anchors.c.scores))


def remembered(connection: Connection, key: Key) -> dict[int, dict[str, float]]:
    rows = connection.execute(select(anchors.c.turn_id, anchors.c.earlier).where(key.of(anchors)))
    return {turn_id: scores for turn_id, scores in rows if scores}


def clear(connection: Connection, key: Key) -> None:
    connection.execute(delete(anchors).where(key.of(anchors)))

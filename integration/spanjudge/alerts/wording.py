"""An incident in words, the same for a message, the terminal and the report."""

from datetime import UTC, datetime

from spanjudge.stats.findings import Suspect
from spanjudge.store.incidents import Incident, Movement

_CONDITIONS = {
    "floor": ("{metric} is under its floor", "{metric} is over its floor again"),
    "stopped": ("{metric} scores have stopped", "{metric} scores are coming again"),
    "backlog": ("judging has fallen behind", "judging has caught up"),
    "failing": ("the judge keeps failing", "the judge works again"),
    "budget": ("the day's judge budget is spent", "the judge has budget again"),
    "delivery": ("scores are not reaching a backend", "scores are being delivered again"),
    "judge": ("the judge changed, and {metric} {moved}", "the judge scores as it did before"),
    "quality": ("{metric} {moved}", "{metric} is back at its earlier level"),
    "test": ("this is a test alert", ""),
}
_ADVICE = {
    "judge": "Pin the judge's model. Scores from before and after do not compare.",
    "retrieval": "Look at the index, the embeddings and the retriever's settings.",
    "generation": "Look at the prompt and the answering model.",
    "traffic": "Users ask something new. Look at whether the documents cover it.",
}


def headline(incident: Incident, recovered: bool = False) -> str:
    first = incident.movements[0] if incident.movements else None
    moved = ""
    if first:
        verb = "fell" if first.direction == "down" else "rose"
        moved = f"{verb} from {first.before.mean:.2f} to {first.after.mean:.2f}"
    words = (
        _CONDITIONS[incident.kind][recovered].format(metric=incident.metric, moved=moved).strip()
    )
    return (
        words
        if incident.metric and words.startswith(incident.metric)
        else words[0].upper() + words[1:]
    )


def facts(incident: Incident) -> list[tuple[str, str]]:
    """Each with its heading."""
    lines = [("Began", moment(incident.began))]
    for number, movement in enumerate(incident.movements):
        lines.append(("Also moved" if number else "Moved", _movement(movement, incident)))
    if incident.movements:
        lines.append(("Cause", " and ".join(incident.causes) or "unknown"))
    lines += [("Evidence", sentence) for sentence in incident.evidence]
    lines += [("Goes with", describe_suspect(suspect)) for suspect in incident.suspects]
    if incident.closed_at is not None:
        lines.append((f"{incident.ending}".capitalize(), moment(incident.closed_at)))
        lines += [("Note", incident.caveat)] if incident.caveat else []
    elif incident.worse:
        lines += [("Next", _ADVICE[cause]) for cause in incident.causes]
        if incident.movements and incident.examples:
            lines.append(("If intended", f"spanjudge drift --accept {incident.id}"))
    return lines


def describe_suspect(suspect: Suspect) -> str:
    rest = "" if suspect.mean_without is None else f", the others {suspect.mean_without:.2f}"
    return (
        f"{suspect.attribute} {suspect.value}: on {suspect.share_before:.0%} of turns before and "
        f"{suspect.share_after:.0%} since. They average {suspect.mean_with:.2f}{rest}."
    )


def is_date(seconds: float) -> bool:
    """A replayed file may count steps instead."""
    return seconds >= 1e8


def moment(seconds: float) -> str:
    if not is_date(seconds):
        return f"at {seconds:,.10g}"
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _movement(movement: Movement, incident: Incident) -> str:
    whose = "" if movement.evaluator == incident.evaluator else f" ({movement.evaluator})"
    back = f", then {movement.latest or 'its baseline was lost'}" if movement.ended else ""
    return (
        f"{movement.metric}{whose} from {movement.before} "
        f"to {movement.after} over {movement.after.n:,} scores{back}"
    )

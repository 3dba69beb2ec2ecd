"""One message about an incident, as plain text and as JSON."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from spanjudge.langfuse import address as langfuse
from spanjudge.phoenix import address as phoenix
from spanjudge.settings import Settings
from spanjudge.store.incidents import Incident

from .wording import facts, headline, is_date

# Chat services read these as mentions, links and markup, whatever format a message claims to be.
_LOOKALIKES = str.maketrans("<>@[]`&", "‹›＠［］'＆")
_ADDRESS = re.compile(r"(?<=\w):(?=//)|(?<=\bwww)\.", re.IGNORECASE)
_QUESTION_CHARACTERS = 200


@dataclass(frozen=True)
class Message:
    key: str
    title: str
    body: str
    record: dict[str, Any]

    @property
    def severity(self) -> str:
        return str(self.record["severity"])


def trace_link(settings: Settings, trace_id: str) -> str:
    if template := settings.alerts.trace_link:
        return template.replace("{trace_id}", trace_id)
    if settings.langfuse.configured and not (settings.phoenix.tail or settings.phoenix.deliver):
        return langfuse.trace_link(settings.langfuse.url, trace_id)
    return phoenix.trace_link(phoenix.connect(settings.phoenix).url, trace_id)


def record_of(incident: Incident, settings: Settings) -> dict[str, Any]:
    """For the webhook and for `--json`."""
    first = incident.movements[0] if incident.movements else None
    return {
        "incident": incident.id,
        "state": incident.ending or "open",
        "kind": incident.kind,
        "project": incident.project or None,
        "environment": incident.environment or None,
        "evaluator": incident.evaluator or None,
        "metric": incident.metric or None,
        "direction": first.direction if first else "down" if incident.kind == "floor" else None,
        "before": first and asdict(first.before),
        "after": first and asdict(first.after),
        "began": _iso(incident.began),
        "opened": _iso(incident.opened_at),
        "closed": incident.closed_at and _iso(incident.closed_at),
        "cause": incident.cause,
        "causes": list(incident.causes),
        "evidence": list(incident.evidence),
        "goes_with": [asdict(suspect) for suspect in incident.suspects],
        "movements": [movement.model_dump() for movement in incident.movements],
        "examples": [
            {"trace_id": each, "url": trace_link(settings, each)} for each in incident.examples
        ],
    }


def compose(
    key: str, incident: Incident, settings: Settings, questions: Mapping[str, str]
) -> Message:
    """`questions` are the examples', by trace id, where the settings let users' text out."""
    lost = incident.ending == "lost"
    recovered = incident.closed_at is not None and not lost
    record = record_of(incident, settings)
    prefix = "Recovered: " if recovered else "Baseline lost, not recovered: " if lost else ""
    title = f"{prefix}{headline(incident, recovered)}"
    title = _inert(f"{title} ({where})" if (where := str(incident.key)) else title)
    lines = [
        _inert(f"{heading}: {words}")
        for heading, words in facts(incident)
        if not (recovered and heading in ("Evidence", "Goes with"))
    ]
    for example in () if recovered else record["examples"]:
        lines.append(f"Example: {example['url']}")
        if question := questions.get(example["trace_id"], "")[:_QUESTION_CHARACTERS]:
            example["question"] = question
            lines.append(_inert(f"Question: {question}"))
    body = "\n".join(lines)
    severity = "success" if recovered else "failure" if incident.worse else "info"
    event = "recovery" if recovered else "lost" if lost else "alert"
    event = "test" if incident.kind == "test" else event
    # `text` is what the incoming webhooks of Slack, Mattermost and Google Chat show.
    envelope = {"id": key, "event": event, "severity": severity, "text": f"{title}\n{body}"}
    return Message(key, title, body, envelope | record)


def _inert(text: str) -> str:
    """A label from a trace can add no line, mention nobody and link to nothing."""
    line = "".join(each if each.isprintable() else " " for each in text).translate(_LOOKALIKES)
    return _ADDRESS.sub(lambda found: f"{found[0]} ", line)


def _iso(seconds: float) -> str | float:
    if not is_date(seconds):
        return seconds
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")

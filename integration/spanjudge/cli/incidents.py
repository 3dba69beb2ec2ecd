"""Incidents on a terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanjudge.alerts.messages import record_of
from spanjudge.alerts.wording import facts, headline
from spanjudge.settings import Settings
from spanjudge.store.incidents import Incident
from spanjudge.store.observations import Key
from spanjudge.store.watches import Summary

from .output import brief, console, say


@dataclass(frozen=True)
class Alerts:
    """What `status` says of drift."""

    still_open: Sequence[Incident]
    watches: Mapping[Key, Summary]
    unsent: Mapping[str, tuple[int, str | None]]

    def record(self, project: str, settings: Settings) -> dict[str, Any]:
        return {
            "alerts": [
                record_of(i, settings) for i in self.still_open if i.project in (project, "")
            ],
            "unsent_alerts": sum(count for count, _ in self.unsent.values()),
            "drift": [
                key._asdict() | {"metric": metric, "state": stream.state} | stream.model_dump()
                for key, summary in self._of(project).items()
                for metric, stream in summary.streams.items()
            ],
        }

    def show(self, project: str) -> None:
        for key, summary in self._of(project).items():
            states: dict[str, list[str]] = {}
            for metric, stream in summary.streams.items():
                needed = f" ({stream.lacking} more scores)" if stream.lacking else ""
                states.setdefault(stream.state, []).append(metric + needed)
            steady = states.pop("steady", [])
            told = [f"{state}: {', '.join(names)}" for state, names in states.items()]
            told += [f"{'the rest' if told else 'all streams'} steady"] if steady else []
            if told:
                say(f"Drift ({key._replace(project='')}): {'; '.join(told)}")
        self._show_open(project)

    def show_shared(self) -> None:
        self._show_open("")
        for channel, (count, error) in self.unsent.items():
            say(f"Messages waiting for {channel}: {count:,}. {error or ''}", "yellow")

    def _of(self, project: str) -> dict[Key, Summary]:
        return {key: summary for key, summary in self.watches.items() if key.project == project}

    def _show_open(self, project: str) -> None:
        for incident in (each for each in self.still_open if each.project == project):
            cause = f" Cause: {' and '.join(incident.causes) or 'unknown'}." * bool(
                incident.movements
            )
            say(f"Alert {title(incident)}.{cause}", "red" if incident.worse else "yellow")


def title(incident: Incident, where: str = "") -> str:
    notes = ", ".join(filter(None, [incident.ending or "open", where, str(incident.key)]))
    return brief(f"#{incident.id} {headline(incident)} ({notes})")


def show_incident(incident: Incident, links: Sequence[str], where: str = "") -> None:
    from rich.padding import Padding
    from rich.table import Table

    colour = (
        "green" if incident.ending not in (None, "lost") else "red" if incident.worse else "yellow"
    )
    say(f"\n{title(incident, where)}", f"bold {colour}")
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    for heading, words in facts(incident):
        grid.add_row(heading, brief(words))
    console().print(Padding(grid, (0, 0, 0, 2), expand=False))
    for link in links:  # outside the grid, which would fold them
        say(f"  {link}", "cyan")

"""A person's word that an incident is the new normal."""

from sqlalchemy import Connection

from spanjudge.evaluation.errors import InputError
from spanjudge.settings import Settings
from spanjudge.store import incidents, watches
from spanjudge.store.incidents import Incident

from .watch import Watch


def accept(connection: Connection, incident_id: int, settings: Settings) -> Incident:
    watches.lock(connection)
    still_open = {each.id: each for each in incidents.still_open(connection)}
    if not (incident := still_open.get(incident_id)):
        others = f"Open now: {', '.join(map(str, still_open))}." if still_open else "None is open."
        raise InputError(f"There is no open incident {incident_id}. {others}")
    # After a judge's change the baselines were restated at once, and stand.
    for movement in incident.movements if incident.kind == "quality" else ():
        key = incident.key._replace(evaluator=movement.evaluator)
        watch = Watch.load(connection, key)
        if watch and not movement.ended and movement.metric in watch.detectors:
            watch.detectors[movement.metric].accept()
            watch.save(connection, key, settings.drift)
    incidents.close(connection, incident, "accepted", active=not incident.movements)
    return incident

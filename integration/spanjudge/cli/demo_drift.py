"""`spanjudge demo --drift`."""

from collections.abc import Sequence

from spanjudge.alerts.messages import record_of, trace_link
from spanjudge.demo import PROJECT
from spanjudge.demo.bad_release import BadRelease
from spanjudge.demo.live_loop import LiveLoop
from spanjudge.demo.material import Passage
from spanjudge.demo.models import Model
from spanjudge.evaluation.errors import UnavailableError
from spanjudge.evaluation.results import Judgement, tally
from spanjudge.settings import STATE, PhoenixSettings, Settings

from .drift import show_history
from .incidents import show_incident
from .output import complain, emit, say

_LINE_EVERY = 20
_REPORT = STATE / "demo-drift.html"


def show_bad_release(
    loop: LiveLoop,
    passages: Sequence[Passage],
    questions: Sequence[str],
    model: Model,
    deadline: float,
    as_json: bool,
) -> None:
    """Past the deadline, by the monotonic clock, it does not wait for the recovery."""
    tell = complain if as_json else say
    settings = Settings(projects=(PROJECT,), phoenix=PhoenixSettings(url=loop.phoenix.url))
    latest: list[Judgement] = []

    def note(judgements: list[Judgement]) -> None:
        latest.extend(judgements)
        if len(latest) >= _LINE_EVERY:
            means = ((key[2], counts.mean) for key, counts in tally(latest).items())
            cells = (f"{metric} {mean:.2f}" for metric, mean in means if mean is not None)
            tell(f"  {len(latest)} turns: {'  '.join(cells)}")
            latest.clear()

    release = BadRelease(loop, passages, questions, model, note)
    tell("Release 1.0.0 is live. The worker learns what its scores are like.")
    release.learn()
    latest.clear()
    tell("\nRelease 1.1.0 ships with a stale index, which lacks most of the documents.")
    turns, incident = release.ship()
    if incident is None:
        raise UnavailableError(f"The detector raised no alarm in {turns} turns of the bad release.")
    if as_json:
        emit(record_of(incident, settings) | {"turns": turns})
    else:
        say(f"\nCaught within {turns} turns:")
        show_incident(incident, [trace_link(settings, each) for each in incident.examples])
    latest.clear()
    tell("\nRolling back to 1.0.0.")
    turns, incident = release.roll_back(deadline)
    if incident and incident.ending:
        tell(f"\nRecovered within {turns} turns.")
    else:
        tell(f"\nThe demo's time is up. {turns} turns are too few to call it a recovery.")
    if not as_json:
        show_history(settings, [PROJECT], release.began, _REPORT, as_json=False, in_full=False)

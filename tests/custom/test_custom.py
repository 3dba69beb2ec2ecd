import sys

import pytest

from spanjudge.evaluation import Failed, Score, Skipped, Turn, evaluator
from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.runner import judge_turn

TURN = Turn(question="When?", answer="At nine.")
CHECKS = """
from spanjudge.evaluation import evaluator

@evaluator
def brief(turn, words: int = 50):
    return len(turn.answer.split()) <= words

def plain(turn):
    return 1
"""


@pytest.fixture
def checks(tmp_path, monkeypatch):
    """A user's module, installed with an entry point."""
    (tmp_path / "own_checks.py").write_text(CHECKS)
    (tmp_path / "broken_checks.py").write_text("raise ValueError('no config')")
    (info := tmp_path / "own-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1")
    points = "[spanjudge.evaluators]\nbrief = own_checks:brief\nbroken = broken_checks:x"
    (info / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_checks", None)


async def outcome_of(function, turn=TURN):
    [outcome] = (await judge_turn(evaluator(function)(), turn)).outcomes.values()
    return outcome


@pytest.mark.usefixtures("checks")
@pytest.mark.parametrize(
    ("spec", "definitions", "name", "value"),
    [
        ("own_checks:brief", {}, "brief", 1),
        ("brief", {}, "brief", 1),
        ("terse", {"terse": {"use": "brief", "words": 1, "metrics": "brief"}}, "terse", 0),
    ],
)
async def test_loading_by_path_entry_point_and_settings(spec, definitions, name, value):
    [built] = build_evaluators([spec], ["faithfulness"], definitions=definitions)
    assert built.name == name
    assert (await judge_turn(built, TURN)).outcomes["brief"].value == value


@pytest.mark.usefixtures("checks")
@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"use": "brief", "word": 3}, "Did you mean 'words'"),
        ({"use": "brief", "words": "few"}, "Option words of brief"),
        ({"use": "brief", "threshold": 7}, "between 0 and 1"),
        ({"use": "breif"}, "Did you mean 'brief'"),
        ({"use": "lmm:gpt-4o"}, "Did you mean 'llm'"),
        ({"use": "own_checks:plain"}, "Decorate it"),
        ({"use": "own_checks:absent"}, "absent"),
        ({"use": "own_checks.py:brief"}, "not its file"),
        ({"use": "broken_checks:x"}, "no config"),
        ({"use": "broken"}, "no config"),
        ({"use": 3}, "must be a name"),
        ({"use": "keyword_coverage", "keywords": "refund"}, "should be a list"),
        ({"use": "retrievals", "allowed": 0}, "allowed"),
    ],
)
def test_a_wrong_definition_names_its_cause(definition, message):
    with pytest.raises(InputError, match=message):
        build_evaluators(["mine"], definitions={"mine": definition})


@pytest.mark.parametrize("returned", [7, -0.1, float("nan"), None, "0.5", {}])
async def test_what_is_no_score_fails(returned):
    assert isinstance(await outcome_of(lambda turn: returned), Failed)


async def test_sync_async_wrapped_and_raising_functions():
    async def later(turn):
        return Score(0.25, "So so.")

    assert await outcome_of(later) == Score(0.25, "So so.", passed=False)
    assert (await outcome_of(lambda turn: later(turn))).value == 0.25
    assert "ZeroDivisionError" in (await outcome_of(lambda turn: 1 / 0)).reason


async def test_hidden_text_is_not_judged():
    outcome = await outcome_of(lambda turn: True, Turn(answer="__REDACTED__"))
    assert isinstance(outcome, Skipped)


def test_the_version_follows_source_and_options_but_not_addresses():
    @evaluator
    def check(turn, limit=1, helper=None):
        return 1

    assert check(helper=object()).version == check(helper=[object()][0], limit=1).version
    assert check(limit=2).version != check().version
    assert (
        evaluator(name="check")(lambda turn, limit=1, helper=None: 0)().version != check().version
    )


def test_a_tools_options_hold_for_each_of_its_models():
    def version(definitions):
        return build_evaluators(["llm:m"], definitions=definitions)[0].version

    own = {"llm:m": {"temperature": 1}}
    assert version({"llm": {"temperature": 1}}) == version(own) != version({})
    assert version({"llm": {"temperature": 2}} | own) == version(own)

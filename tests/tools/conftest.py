import pytest

from spanjudge.evaluation import Turn, evaluate
from spanjudge.evaluation.registry import build_evaluators
from support.fake_judge import FakeJudge

TURN = Turn(
    question="Where is the tower?",
    contexts=["The tower is in Calais.", "Bread needs yeast.", "Calais has a tower of brick."],
    answer="The tower is in Calais. It is made of brick.",
    reference="It stands in Calais. It opened in 1848.",
)


class Lab:
    """The real libraries, with a fake judge behind them."""

    def __init__(self, judge):
        self.judge = judge

    def turn(self, **changes):
        return Turn(**TURN.model_dump() | changes)

    def replies(self, **by_field):
        """Answer each request whose schema has one of these fields: a value, or a function."""

        def respond(request):
            for name in (request.schema or {}).get("properties", {}).keys() & by_field.keys():
                reply = by_field[name]
                return reply(request) if callable(reply) else reply
            return None

        self.judge.respond = respond

    def definitions(self, tool, **options):
        usual = {"use": f"{tool}:fake", "base_url": self.judge.url, "retry_delay": 0}
        if tool == "ragas":
            usual["embedder"] = "fake-embedder"
        return {"judge": usual | options}

    def build(self, tool, metrics=None, services=None, **options):
        return build_evaluators(["judge"], metrics, services, self.definitions(tool, **options))[0]

    def run(self, tool, metrics=None, turns=(TURN,), **options):
        return evaluate(turns, "judge", metrics, options=self.definitions(tool, **options))

    def outcome(self, tool, metric, turn=TURN, **options):
        return self.run(tool, metric, [turn], **options).judgements[0].outcomes[metric]


@pytest.fixture
def lab():
    with FakeJudge() as judge:
        yield Lab(judge)


@pytest.fixture(params=["ragas", "deepeval"])
def tool(request):
    return request.param

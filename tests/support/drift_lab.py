"""A store and a worker's watcher in the test's own process, fed with turns of a made-up shop.

The judge reads a turn's quality from its words, so it proves plumbing and never accuracy.
"""

import random
import time
import uuid
from datetime import UTC, datetime

from sqlalchemy import insert, select

from spanjudge.evaluation import Evaluator, Score, Skipped, Turn
from spanjudge.evaluation.runner import judge_turn
from spanjudge.evaluation.turn import Origin
from spanjudge.evaluation.usage import Usage, record_usage
from spanjudge.settings import Settings
from spanjudge.store import incidents, jobs, results, schema, turns, watches
from spanjudge.store.database import Database
from spanjudge.worker.watching import Watcher

SHOP = ("refund", "shipping", "invoice", "voucher", "warranty", "parcel")
GARDEN = ("tulips", "compost", "pruning")


def shop_turn(rng, *, missed=0.05, invented=0.1, topics=SHOP):
    """A question, its documents and an answer."""
    topic = rng.choice(topics)
    found = rng.random() >= missed
    faithful = rng.random() >= (invented if found else 0.7)
    return (
        f"What about the {topic} for order {rng.randrange(10**9)}?",
        [f"All on {topic}." if found else "Our founder likes sailing."],
        f"It is {'documented' if faithful else 'invented'} that it takes three days.",
    )


class Judge:
    def __init__(self):
        self.version, self.model = "1", "judge-a"
        self.harshness = self.leniency = 0.0
        self.down = self.cap_spent = False
        self.fails_on = set()
        self.calls = 0
        self.price = 0
        """The paid calls that one turn takes."""

    async def __call__(self, turn, metrics):
        if self.cap_spent:
            return dict.fromkeys(metrics, Skipped("The cap is spent.", "budget"))
        self.calls += 1
        if self.down or self.fails_on.intersection(turn.tags):
            raise ConnectionError("the judge is down")
        record_usage(Usage(self.price, models=(self.model,)))
        draw = random.Random(turn.question).random()
        faithful = draw >= self.harshness if "documented" in turn.answer else draw < self.leniency
        relevance = (0.7 if "All on" in turn.contexts[0].text else 0.1) + draw / 5
        return {"faithfulness": Score(float(faithful)), "context_relevance": Score(relevance)}

    @property
    def evaluator(self):
        metrics = ("faithfulness", "context_relevance")
        return Evaluator("lab", self.version, metrics, self, estimate=lambda *_: Usage(self.price))


class Lab:
    def __init__(self, webhook, **settings):
        self.options = {"alerts": {"webhook_url": webhook}} | settings
        self.database = Database(self.settings)
        self.judge = Judge()
        self.rng = random.Random(0)

    @property
    def settings(self):
        return Settings(**self.options)

    async def serve(self, count, **options):
        """Judge so many live turns, and let a newly started watcher see them."""
        self.record(await self.prepare(count, **options))
        await self.watch()

    async def prepare(
        self, count, *, lane="live", run="", age=0, answer=None, tags=(), origin=None, **quality
    ):
        findings = []
        for _ in range(count):
            question, contexts, own = shop_turn(self.rng, **quality)
            name, moment = uuid.uuid4().hex, datetime.fromtimestamp(time.time() - age, UTC)
            where = Origin(
                trace_id=name, span_id=name, answer_span_id=name, time=moment, **origin or {}
            )
            turn = Turn(
                question=question, contexts=contexts, answer=answer or own, tags=tags, origin=where
            )
            findings.append(turns.Finding(name, "default", [turn], False))
        with self.database.writing() as connection:
            trace = insert(schema.traces).values(project="default", time=0, last_span_at=0)
            user = (origin or {}).get("user")
            connection.execute(trace, [{"trace_id": f.trace_id, "user_id": user} for f in findings])
            stored = turns.save(connection, findings)
            jobs.create(connection, [jobs.Order(s.id, "lab", "default", lane, run) for s in stored])
            ids = dict(connection.execute(select(schema.jobs.c.turn_id, schema.jobs.c.id)).all())
        evaluator = self.judge.evaluator
        return [
            results.Finished(ids[s.id], "LLM", await judge_turn(evaluator, s.turn)) for s in stored
        ]

    def record(self, finished, sinks=()):
        with self.database.writing() as connection:
            results.record(connection, finished, sinks)

    async def watch(self, name="w", *, once=False, project="default"):
        """A lasting worker until it is idle, or with `once` a single pass."""
        evaluators = [self.judge.evaluator]
        watcher = Watcher(self.settings, self.database, evaluators, name, lambda: [project])
        drift, anchors, *_ = watcher.loops()
        while not once and await drift._step() | await anchors._step():
            pass
        await watcher.finish()

    async def cost_of_watching(self, finished=(), **options):
        """How many turns are judged again once these scores are in."""
        calls = self.judge.calls
        if finished:
            self.record(finished)
        await self.watch(**options)
        return self.judge.calls - calls

    def stream(self, metric="faithfulness", environment=""):
        with self.database.reading() as connection:
            return watches.summaries(connection)["lab", "default", environment].streams[metric]

    def still_open(self):
        with self.database.reading() as connection:
            return incidents.still_open(connection)

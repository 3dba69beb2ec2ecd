"""Results as Phoenix annotations, written so that one bad item does not cost the others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from spanjudge.evaluation import Failed, Score, Skipped
from spanjudge.evaluation.diagnosis import UNASKED_CODES, Cause
from spanjudge.evaluation.outcomes import DEFAULT_THRESHOLD
from spanjudge.evaluation.turn import storable
from spanjudge.store.outbox import Rejection, Scores, Thumb
from spanjudge.store.schema import Lane

from .api import Phoenix, RejectedError

Target = Literal["span", "document", "trace"]
Annotation = dict[str, Any]


class PhoenixSink:
    name = "phoenix"

    def __init__(self, phoenix: Phoenix) -> None:
        self._phoenix = phoenix

    async def send(self, items: Sequence[Scores | Thumb]) -> dict[int, Rejection]:
        """Returns the deliveries that Phoenix refused. It raises when Phoenix is down."""
        standing = await self._scores_to_leave(items)
        writes: dict[Target, dict[int, list[Annotation]]] = defaultdict(lambda: defaultdict(list))
        for item in items:
            annotations = _thumb(item) if isinstance(item, Thumb) else _scores(item, standing)
            for target, annotation in annotations:
                writes[target][item.delivery_id].append(annotation)
        rejected: dict[int, Rejection] = {}
        # Documents first: a span's score then proves that its documents' scores are there too.
        for target in ("document", "span", "trace"):
            groups = [
                (delivery, group)
                for delivery, group in writes[target].items()
                if not (delivery in rejected and rejected[delivery].missing)
            ]
            rejected |= await self._write(target, groups)
        return rejected

    async def _write(
        self, target: Target, groups: list[tuple[int, list[Annotation]]]
    ) -> dict[int, Rejection]:
        """Phoenix refuses a whole batch for one item, so halve it until that is found."""
        if not groups:
            return {}
        try:
            await self._phoenix.annotate(target, [each for _, group in groups for each in group])
        except RejectedError as error:
            if len(groups) == 1:
                return {groups[0][0]: Rejection(str(error), missing=error.status == 404)}
            half = len(groups) // 2
            first = await self._write(target, groups[:half])
            return first | await self._write(target, groups[half:])
        return {}

    async def _scores_to_leave(self, items: Sequence[Scores | Thumb]) -> set[tuple[str, str]]:
        spans_by_project = defaultdict(list)
        for item in items:
            if isinstance(item, Scores) and not item.overwrites:
                spans_by_project[item.project].append(item.span_id)
        return {
            (found["span_id"], found["name"])
            for project, span_ids in spans_by_project.items()
            for found in await self._phoenix.span_annotations(project, span_ids)
            if _is_verdict(found["name"], found["result"] or {})
        }


def _is_verdict(name: str, result: dict[str, Any]) -> bool:
    if name.startswith("cause."):
        return result.get("label") != Cause.UNCLEAR
    return result.get("score") is not None


def _name(metric: str, item: Scores) -> str:
    # Phoenix averages by name, so hand-picked turns get a name of their own.
    return f"{metric}.{item.evaluator}" + (".flagged" if item.lane == Lane.FLAGGED else "")


def _scores(item: Scores, standing: set[tuple[str, str]]) -> Iterator[tuple[Target, Annotation]]:
    for metric, (version, outcome) in item.outcomes.items():
        name = _name(metric, item)
        if isinstance(outcome, Skipped) and outcome.code in UNASKED_CODES:
            continue
        if not item.overwrites and (item.span_id, name) in standing:
            continue
        metadata: dict[str, Any] = {"evaluator": item.evaluator, "version": version}
        if item.models:
            metadata["models"] = item.models
        shared = {"name": name, "annotator_kind": item.kind}
        result: dict[str, Any] = {"explanation": storable(outcome.reason) or None}
        match outcome:
            case Score():
                result |= {"score": outcome.value, "label": "pass" if outcome.passed else "fail"}
                if outcome.risk is not None:
                    metadata["risk"] = outcome.risk
                for index, span_id, position in item.documents:
                    if index < len(outcome.context_scores):
                        place = {"span_id": span_id, "document_position": position}
                        verdict = _document(outcome.context_scores[index], metadata)
                        yield "document", shared | place | verdict
            case Skipped():
                result["label"] = outcome.code if outcome.not_applicable else "skipped"
            case Failed():
                result["label"] = "error"
        yield "span", shared | {"span_id": item.span_id, "result": result, "metadata": metadata}
    name = _name("cause", item)
    if item.cause and (item.overwrites or (item.span_id, name) not in standing):
        yield (
            "span",
            {
                "name": name,
                "annotator_kind": item.kind,
                "span_id": item.span_id,
                "result": {"label": item.cause, "explanation": Cause(item.cause).explanation},
                "metadata": {"evaluator": item.evaluator},
            },
        )


def _document(value: float, metadata: dict[str, Any]) -> Annotation:
    relevant = value >= DEFAULT_THRESHOLD
    return {
        "result": {
            # Phoenix's precision and hit rate count any score above 0 as relevant.
            "score": value if relevant else 0.0,
            "label": "relevant" if relevant else "irrelevant",
            "explanation": f"Relevance {value:.2f}",
        },
        "metadata": metadata | {"relevance": value},
    }


def _thumb(item: Thumb) -> Iterator[tuple[Target, Annotation]]:
    label = "thumbs_up" if item.positive else "thumbs_down"
    yield (
        "trace",
        {
            "trace_id": item.trace_id,
            "name": "user_feedback",
            "annotator_kind": "HUMAN",
            "identifier": item.user or "",
            "result": {"score": float(item.positive), "label": label, "explanation": item.comment},
        },
    )

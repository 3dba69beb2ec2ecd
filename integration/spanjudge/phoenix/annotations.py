"""Results as Phoenix annotations, written so that one bad item does not cost the others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from spanjudge.evaluation import Score
from spanjudge.evaluation.outcomes import DEFAULT_THRESHOLD
from spanjudge.store.feedback import FEEDBACK
from spanjudge.store.outbox import Rejection, Scores, Thumb, is_verdict

from .api import Phoenix, Target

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
            for delivery, error in (await self._phoenix.annotate(target, groups)).items():
                rejected[delivery] = Rejection(str(error), missing=error.status == 404)
        return rejected

    async def _scores_to_leave(self, items: Sequence[Scores | Thumb]) -> set[tuple[str, str]]:
        spans_by_project = defaultdict(list)
        for item in items:
            if isinstance(item, Scores) and not item.overwrites:
                spans_by_project[item.project].append(item.span_id)
        return {
            (found["span_id"], found["name"])
            for project, span_ids in spans_by_project.items()
            for found in await self._phoenix.span_annotations(project, span_ids)
            if is_verdict(found["name"], _said(found))
        }


def _said(annotation: dict[str, Any]) -> object:
    result = annotation["result"] or {}
    return result.get("label") if result.get("score") is None else result["score"]


def _scores(item: Scores, standing: set[tuple[str, str]]) -> Iterator[tuple[Target, Annotation]]:
    for entry in item.entries(standing):
        shared = {"name": entry.name, "annotator_kind": item.kind}
        result: dict[str, Any] = {"label": entry.label, "explanation": entry.explanation or None}
        if isinstance(entry.outcome, Score):
            result["score"] = entry.outcome.value
            for index, span_id, position in item.documents:
                if index < len(entry.outcome.context_scores):
                    place = {"span_id": span_id, "document_position": position}
                    verdict = _document(entry.outcome.context_scores[index], entry.metadata)
                    yield "document", shared | place | verdict
        own = {"span_id": item.span_id, "result": result, "metadata": entry.metadata}
        yield "span", shared | own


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
            "name": FEEDBACK,
            "annotator_kind": "HUMAN",
            "identifier": item.user or "",
            "result": {"score": float(item.positive), "label": label, "explanation": item.comment},
        },
    )

"""The one evaluator, behind validation, `sgg eval` and `sgg score`."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from sgg.errors import UserError
from sgg.evaluation.keys import KS, predicate_groups, recall_metrics
from sgg.evaluation.matching import DETECTION, Matches, judge_detections, mean_average_precision, object_overlaps
from sgg.evaluation.open_images import JUDGED, LENGTH, average_precisions, judge_triples, listed_triples
from sgg.evaluation.ranking import Prediction, Ranking
from sgg.evaluation.results import Results
from sgg.evaluation.zero_shot import find_zero_shot
from sgg.settings.sections import Protocol
from sgg.structures.scenes import Scene, Scenes, Split
from sgg.structures.task import Task


class Evaluator:
    """Takes one image at a time, in any order, and keeps a few numbers for each annotated triple.

    An image that is never added counts as missed. One with no annotated relation is in no figure.
    """

    def __init__(
        self,
        scenes: Scenes,
        split: Split,
        task: Task | str,
        protocol: Protocol = "vg",
        ks: Sequence[int] = KS,
        top_n: Sequence[int] = (),
        zero_shot: Path | None = None,
        only: Collection[str] = (),
    ) -> None:
        """`only` names the metrics that will be asked for, and spares the work for the others."""
        task = Task(task)
        metrics = recall_metrics(task, protocol, ks, top_n)
        recalls = [recall for key, own in metrics.items() if key in (only or metrics) for recall in own]
        self._scenes, self._split, self._task, self._protocol = scenes, split, task, protocol
        self._ks, self._top_n = list(dict.fromkeys(ks)), list(dict.fromkeys(top_n))
        self._truth = scenes.take(scenes.images(split))
        self._zero_shot, self._zero_shot_source = np.zeros(len(self._truth.relations), bool), "not looked for"
        if any(recall.among == "zero-shot" for recall in recalls):
            self._zero_shot, self._zero_shot_source = find_zero_shot(scenes, split, zero_shot)
        self._judges_objects = not only or task.object_metric in only
        self._waiting = {image: position for position, image in enumerate(scenes.images(split).tolist())}
        self._judged = [np.empty(0, JUDGED)] * len(self._truth) if protocol == "open-images" else []
        self._rankings = sorted({recall.ranking for recall in recalls} | ({protocol} if self._judged else set()))
        self._depth = min(max(*ks, LENGTH * bool(self._judged)), np.iinfo(np.int32).max)
        self._ranks = np.full((len(self._rankings), len(self._truth.relations)), self._depth, np.int32)
        self._correct_labels = 0
        self._detections = [np.empty(0, DETECTION)] * len(self._truth)

    def add(self, image: int, prediction: Prediction, unknown_predicates: tuple[str, ...] = ()) -> None:
        """`image` is a position in `scenes`. Outside SGDet, the prediction's objects are the annotated ones, in order.

        `unknown_predicates` names columns of the probabilities beyond the vocabulary's, which compete but never hit.
        """
        if image not in self._waiting:
            raise ValueError(f"image {image} was added before, or is not in the {self._split} split")
        position = self._waiting.pop(image)
        truth = self._truth[position]
        if not (len(truth.relations) and len(prediction.boxes)):
            return
        overlaps = object_overlaps(prediction, truth)
        predicates = self._truth.vocabulary.predicates + unknown_predicates
        try:
            ranks = self._first_hits(prediction, truth, overlaps, predicates)
        except FloatingPointError:
            raise UserError(f"the prediction for {truth.name} has scores that are not finite in float32") from None
        if self._judged:
            triples = listed_triples(prediction, predicates)
            ranks[self._protocol], self._judged[position] = judge_triples(triples, prediction, truth, self._depth)
        start = self._truth.relation_offsets[position]
        self._ranks[:, start : start + len(truth.relations)] = [ranks[name] for name in self._rankings]
        if self._task.gives_boxes:
            self._correct_labels += int(np.count_nonzero(prediction.labels == truth.labels))
        elif self._judges_objects:
            self._detections[position] = judge_detections(prediction.labels, prediction.scores, overlaps)

    def _first_hits(
        self, prediction: Prediction, truth: Scene, overlaps: np.ndarray, predicates: tuple[str, ...]
    ) -> dict[str, np.ndarray]:
        vrd = self._protocol == "vrd"

        def match(candidates: Prediction) -> Matches:
            return Matches(Ranking(candidates, predicates, self._depth), overlaps, truth.relations, one_to_one=vrd)

        matches = match(_as_vrd_asks(prediction, truth) if vrd else prediction)
        ranks = {"constrained": matches.constrained()}
        if "unconstrained" in self._rankings:
            ranks["unconstrained"] = matches.unconstrained()
        ranks |= {f"top{n}": matches.constrained(n) for n in self._top_n}
        if vrd:
            ranks["annotated"] = ranks["constrained"]
        elif "annotated" in self._rankings:
            annotated = prediction.with_pairs(np.unique(prediction.rows_of(truth.relations)))
            ranks["annotated"] = match(annotated).constrained()
        return ranks

    def results(self) -> Results:
        scenes, names = self._scenes, self._scenes.vocabulary.predicates
        train_counts = scenes.predicate_counts(scenes.images("train"))
        support = np.bincount(self._truth.relations[:, 2], minlength=len(names))
        return Results(
            split=self._split,
            task=self._task,
            protocol=self._protocol,
            ks=self._ks,
            top_n=self._top_n,
            truth_digest=self._truth.digest,
            zero_shot_source=self._zero_shot_source,
            object_metric=self._object_metric(),
            predicate_names=list(names),
            train_counts=train_counts,
            groups=predicate_groups(names, train_counts),
            images=self._truth.relation_images,
            predicates=self._truth.relations[:, 2],
            zero_shot=self._zero_shot,
            rankings=self._rankings,
            ranks=self._ranks.copy(),
            precisions=average_precisions(np.concatenate(self._judged), support) if self._judged else None,
        )

    def _object_metric(self) -> float | None:
        truth = self._truth
        labels = truth.labels[np.repeat(truth.relation_counts > 0, truth.box_counts)]
        if self._task.gives_labels or not (len(labels) and self._judges_objects):
            return None
        if self._task.gives_boxes:
            return 100 * self._correct_labels / len(labels)
        return mean_average_precision(np.concatenate(self._detections), labels)


def _as_vrd_asks(prediction: Prediction, truth: Scene) -> Prediction:
    """A pair for each annotated triple, so that a pair with two predicates comes twice; and no background."""
    asked = prediction.with_pairs(prediction.rows_of(truth.relations))
    probabilities = asked.probabilities.astype(np.float64)
    probabilities[:, 0] = 0
    totals = np.maximum(probabilities.clip(min=0).sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    return asked._replace(probabilities=np.divide(probabilities, totals, out=probabilities, where=probabilities > 0))

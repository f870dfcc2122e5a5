"""`sgg score`: any model's predictions file against a scenes file."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from sgg.console import progress, say
from sgg.datasets.scenes_file import load_scenes
from sgg.errors import MAX_PREDICATES, UserError
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.keys import KS
from sgg.evaluation.ranking import UNLISTED, Prediction
from sgg.evaluation.results import Results
from sgg.structures.boxes import MATCH_IOU, iou
from sgg.structures.records import Record, read_records
from sgg.structures.scenes import BACKGROUND, SPLITS, Scene, Scenes, Split, Vocabulary
from sgg.structures.task import Task


def score(
    truth: str | Path,
    predictions: str | Path,
    task: Task | str,
    ks: Sequence[int] = KS,
    zero_shot: str | Path | None = None,
) -> Results:
    """Score the split that the predictions cover, a line at a time."""
    truth, predictions, listed = Path(truth), Path(predictions), Path(zero_shot) if zero_shot else None
    task, lines = Task(task), read_records(predictions)
    first = next(lines, None)
    if first is None:
        raise UserError(f"{predictions} is empty; write a predicted scene on each line")
    scenes = load_scenes(truth)
    catalogue = _Catalogue(scenes, truth)
    split = catalogue.split_of(*first)
    evaluator = Evaluator(scenes, split, task, ks=ks, zero_shot=listed)
    unpredicted = set(scenes.images(split).tolist())
    unknown: set[str] = set()
    with progress("Scoring", len(unpredicted), keep=False) as advance:
        for place, record in chain([first], lines):
            image = next((image for image in catalogue.find(place, record, split) if image in unpredicted), None)
            if image is None:
                raise UserError(f"{place}: {record['image']} is predicted twice; keep one line for each image")
            unpredicted.remove(image)
            prediction, further = _read_prediction(place, record, scenes.vocabulary, task)
            if task.gives_boxes and len(prediction.boxes):
                prediction = _on_annotated_boxes(place, prediction, scenes[image], task)
            evaluator.add(image, prediction, further)
            unknown.update(further, {item["label"] for item in record["objects"]} - scenes.vocabulary.class_ids.keys())
            advance(1)
    if missed := np.count_nonzero(scenes.relation_counts[list(unpredicted)]):
        say(f"Images of the {split} split that have no prediction, and count as missed: {missed:,}")
    if unknown:
        say(
            f"Labels that {truth} lacks, and that never hit: {len(unknown):,}, such as {', '.join(sorted(unknown)[:3])}"
        )
    return evaluator.results()


class _Catalogue:
    """The annotated images by name. One name can be in several splits."""

    def __init__(self, scenes: Scenes, path: Path) -> None:
        self._path = path
        self._images: dict[str, dict[Split, list[int]]] = defaultdict(dict)
        for image, (name, split) in enumerate(zip(scenes.names.tolist(), scenes.splits.tolist(), strict=True)):
            self._images[name.decode()].setdefault(SPLITS[split], []).append(image)

    def split_of(self, place: str, record: Record) -> Split:
        name = record["image"]
        if name not in self._images:
            example = f", which has names such as {next(iter(self._images))}" if self._images else ""
            raise UserError(f"{place}: {name} is not in {self._path}{example}")
        splits = list(self._images[name])
        splits = [split for split in splits if split == record.get("split")] or splits
        if len(splits) > 1:
            raise UserError(f'{place}: {name} is in {" and ".join(splits)} of {self._path}; add its "split"')
        return splits[0]

    def find(self, place: str, record: Record, split: Split) -> list[int]:
        if split not in self._images.get(record["image"], {}):
            found = f"{record['image']} is in {self.split_of(place, record)}, but the first line's image in {split}"
            raise UserError(f"{place}: {found}; score one split at a time")
        return self._images[record["image"]][split]


def _read_prediction(
    place: str, record: Record, vocabulary: Vocabulary, task: Task
) -> tuple[Prediction, tuple[str, ...]]:
    """The prediction, and the names of its predicates beyond the vocabulary's."""
    objects = record["objects"]
    relations = [relation for relation in record["relations"] if relation["predicate"] != BACKGROUND]
    if any("score" not in relation for relation in relations):
        raise UserError(f'{place}: a relation has no "score"; give each its predicate\'s probability')
    if not task.gives_labels and any("score" not in item for item in objects):
        raise UserError(f'{place}: an object has no "score"; in {task}, give each its label\'s probability')
    further = tuple(sorted({relation["predicate"] for relation in relations} - vocabulary.predicate_ids.keys()))
    if len(further) > MAX_PREDICATES:
        raise UserError(f"{place} has more than the limit of {MAX_PREDICATES:,} predicates that the truth lacks")
    columns = {name: column for column, name in enumerate(vocabulary.predicates + further)}
    keys = np.array([relation["subject"] * len(objects) + relation["object"] for relation in relations], np.int64)
    keys, rows = np.unique(keys, return_inverse=True)
    probabilities = np.full((len(keys), len(columns)), UNLISTED, np.float32)
    cells = rows, np.array([columns[relation["predicate"]] for relation in relations], np.int64)
    np.maximum.at(probabilities, cells, np.array([relation["score"] for relation in relations], np.float32))
    prediction = Prediction(
        boxes=np.array([item["box"] for item in objects], np.float32).reshape(-1, 4),
        labels=np.array([vocabulary.class_ids.get(item["label"], 0) for item in objects], np.int64),
        scores=np.array([item.get("score", 1) for item in objects], np.float32),
        pairs=np.column_stack(np.divmod(keys, len(objects))),
        probabilities=probabilities,
    )
    return prediction, further


def _on_annotated_boxes(place: str, prediction: Prediction, truth: Scene, task: Task) -> Prediction:
    """Pair accuracy goes by position, and the task gives the boxes, so their rounding must not matter."""
    fix = f"in {task}, list the annotated objects in their order and pixels, or score detections as sgdet"
    if len(prediction.boxes) != len(truth.boxes):
        raise UserError(f"{place}: {len(prediction.boxes)} objects, where {len(truth.boxes)} are annotated; {fix}")
    close = (np.abs(prediction.boxes - truth.boxes) <= 1).all(axis=1)  # a box with no area overlaps nothing
    moved = np.flatnonzero(~close & (iou(prediction.boxes, truth.boxes) < MATCH_IOU))
    if len(moved):
        raise UserError(f"{place}: object {moved[0]} is not at its annotated box; {fix}")
    return prediction._replace(boxes=truth.boxes)

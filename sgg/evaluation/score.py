"""`sgg score`: any model's predictions file against a scenes file."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from sgg.console import progress, say
from sgg.datasets.scenes_file import load_scenes
from sgg.errors import MAX_BOXES, MAX_PREDICATES, UserError
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.keys import KS
from sgg.evaluation.ranking import UNLISTED, Prediction
from sgg.evaluation.results import Results
from sgg.evaluation.zero_shot import lists_ids
from sgg.settings.sections import Protocol
from sgg.structures.box_check import COMPARED_IMAGES, Compared, check_against, check_boxes
from sgg.structures.boxes import clip, iou
from sgg.structures.records import Record, read_records
from sgg.structures.scenes import BACKGROUND, SPLITS, Scene, Scenes, Split, Vocabulary
from sgg.structures.task import Task

_SAME_PIXELS, _SAME_IOU = 2, 0.9
"""A given box may come back this far off, from a model that rounds it or works at another size."""
_CHECKED_IMAGES = 5000


def score(
    truth: str | Path,
    predictions: str | Path,
    task: Task | str,
    ks: Sequence[int] = KS,
    zero_shot: str | Path | None = None,
    protocol: Protocol = "vg",
) -> Results:
    """Score the split that the predictions cover, a line at a time."""
    truth, predictions, listed = Path(truth), Path(predictions), Path(zero_shot) if zero_shot else None
    task, lines = Task(task), read_records(predictions)
    first = next(lines, None)
    if first is None:
        raise UserError(f"{predictions} is empty; write a predicted scene on each line")
    scenes = load_scenes(truth, numbered=listed is not None and lists_ids(listed))
    catalogue = _Catalogue(scenes, truth)
    split = catalogue.split_of(*first)
    evaluator = Evaluator(scenes, split, task, protocol, ks, zero_shot=listed)
    unpredicted = set(scenes.images(split).tolist())
    unknown: set[str] = set()
    checks = _FileChecks(predictions)
    with progress("Scoring", len(unpredicted), keep=False) as advance:
        for place, record in chain([first], lines):
            image = next((image for image in catalogue.find(place, record, split) if image in unpredicted), None)
            if image is None:
                raise UserError(f"{place}: {record['image']} is predicted twice; keep one line for each image")
            unpredicted.remove(image)
            prediction, further = _read_prediction(place, record, scenes.vocabulary, task)
            checks.add(place, record, prediction, scenes[image])
            if task.gives_boxes and len(prediction.boxes):
                prediction = _on_annotated_boxes(place, prediction, scenes[image], task)
            evaluator.add(image, prediction, further)
            unknown.update(further, {item["label"] for item in record["objects"]} - scenes.vocabulary.class_ids.keys())
            advance(1)
    checks.finish()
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


class _FileChecks:
    """Mistakes that would otherwise only lower the score. Most show in the file as a whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._boxes: list[np.ndarray] = []
        self._sizes: list[np.ndarray] = []
        self._names: list[str] = []
        self._compared: list[Compared] = []
        self._pairs = self._related = self._known_label = False
        self._other_lists: set[str] = set()

    def add(self, place: str, record: Record, prediction: Prediction, truth: Scene) -> None:
        size = np.array([record.get("width") or 0, record.get("height") or 0])
        if size.all() and truth.size.all() and (size != truth.size).any():
            theirs, ours = (" x ".join(map(str, own)) for own in (size, truth.size))
            raise UserError(f"{place}: {truth.name} is {theirs} here, but {ours} in the truth; scale its boxes to that")
        count = len(prediction.boxes)
        self._pairs, self._related = self._pairs or count > 1, self._related or bool(record["relations"])
        self._other_lists.update(key for key, value in record.items() if value and isinstance(value, list))
        self._known_label |= bool(prediction.labels.any())
        if len(self._compared) < COMPARED_IMAGES:
            self._compared.append(Compared(prediction.boxes, truth))
        if len(self._boxes) < _CHECKED_IMAGES:
            self._boxes.append(prediction.boxes)
            self._sizes.append(np.tile(np.maximum(size, truth.size), (count, 1)))
            self._names += [truth.name] * count

    def finish(self) -> None:
        check_boxes(np.concatenate(self._boxes), np.concatenate(self._sizes), self._path, self._names.__getitem__)
        check_against(self._compared, self._path)
        if self._pairs and not self._known_label:
            raise UserError(f"{self._path}: none of its objects' labels is in the truth; write the classes' names")
        if self._pairs and not self._related:
            others = sorted(self._other_lists - {"objects"})
            fix = f'write that for "{others[0]}"' if others else "list each image's scored triples there"
            raise UserError(f'{self._path}: no line has any "relations"; {fix}')


def _read_prediction(
    place: str, record: Record, vocabulary: Vocabulary, task: Task
) -> tuple[Prediction, tuple[str, ...]]:
    """The prediction, and the names of its predicates beyond the vocabulary's."""
    objects = record["objects"]
    if len(objects) > MAX_BOXES:
        raise UserError(f"{place} has {len(objects):,} objects, above the limit of {MAX_BOXES:,}; keep the best")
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
    if len(moved := _moved(prediction.boxes, truth)):
        check_boxes(prediction.boxes, truth.size, place)
        raise UserError(f"{place}: object {moved[0]} is not at its annotated box; {fix}")
    if task.gives_labels and len(renamed := np.flatnonzero(prediction.labels != truth.labels)):
        raise UserError(f"{place}: object {renamed[0]} lacks its annotated label; score predicted labels as sgcls")
    return prediction._replace(boxes=truth.boxes)


def _moved(boxes: np.ndarray, truth: Scene) -> np.ndarray:
    """A model may have clipped the boxes that it was given."""
    ours, theirs = (clip(own, truth.size) if truth.size.all() else own for own in (truth.boxes, boxes))
    return np.flatnonzero((np.abs(ours - theirs) > _SAME_PIXELS).any(axis=1) & (iou(ours, theirs) < _SAME_IOU))

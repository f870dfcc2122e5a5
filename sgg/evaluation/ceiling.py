"""The recall that a perfect relation head would reach on the cached detections."""

import numpy as np

from sgg.cache.index import Index
from sgg.cache.reader import Reader
from sgg.console import progress
from sgg.structures.boxes import MATCH_IOU, iou
from sgg.structures.scenes import Scenes


def recall_ceiling(scenes: Scenes, index: Index, class_of: np.ndarray) -> dict[str, float | None]:
    """The share of an image's validation triples that each further limit leaves, as a mean over images.

    `class_of` has the class that each of the detector's logits stands for.
    """
    columns = np.zeros(len(scenes.vocabulary.classes), int)
    columns[class_of[class_of > 0]] = np.flatnonzero(class_of)
    limits = ["both boxes are detected", "and their pair is within the budget"]
    limits += ["and the detector's own labels are right"] * bool((columns > 0).any())
    images, reader, shares = scenes.related_images("val"), Reader(index), []
    with progress("Matching detections", len(images), keep=False) as advance:
        for image in images:
            advance(1)
            truth, found = scenes[image], reader.read(image[None], ("pairs", "logits", "detections", "class_boxes"))
            if not (count := len(found.detections)):
                shares.append(np.zeros(len(limits)))
                continue
            wanted, boxes = columns[truth.labels], found.detections[:, None, :4]
            if len(found.class_boxes):  # a detection is reported with the box of the class that it ends up with
                boxes = np.where(wanted[:, None] > 0, found.class_boxes.reshape(count, -1, 4)[:, wanted], boxes)
            near = (iou(boxes, truth.boxes[None]) >= MATCH_IOU).astype(np.float32)
            named = near * (class_of[found.logits[:, 1:].argmax(1) + 1][:, None] == truth.labels)
            cached = np.zeros((count, count), np.float32)
            first, second, _ = found.pairs.reshape(-1, 3).astype(int).T
            cached[first, second] = cached[second, first] = 1
            ways = [near.T @ (1 - np.eye(count)) @ near, near.T @ cached @ near, named.T @ cached @ named]
            subjects, objects, _ = truth.relations.T
            shares.append(np.array([(own[subjects, objects] > 0).mean() for own in ways[: len(limits)]]))
    return dict(zip(limits, (100 * np.mean(shares, axis=0)).tolist() if shares else [None] * len(limits), strict=True))

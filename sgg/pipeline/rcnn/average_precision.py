"""COCO's evaluation of a fitted detector on the validation split."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgg.console import progress
from sgg.datasets.prepared import Prepared
from sgg.pipeline.rcnn.samples import Mapper, readable

_METRICS = ("AP", "AP50", "AP75")


def average_precision(model: Any, cfg: CfgNode, prepared: Prepared) -> dict[str, float | None]:
    """None for each metric if the validation split has no boxes."""
    images, mapper = prepared.scenes.images("val").tolist(), Mapper(cfg, prepared, training=False)
    truth, found = [], []
    model.eval()
    with torch.inference_mode(), progress("Validating", len(images)) as advance:
        for image in images:
            scene = prepared.scenes[image]
            seen = model(readable([mapper(image)]))[0]["instances"].to("cpu")
            truth += _coco_rows(image, scene.boxes, scene.labels, np.ones(len(scene.labels)))
            found += _coco_rows(
                image, seen.pred_boxes.tensor.numpy(), seen.pred_classes.numpy() + 1, seen.scores.numpy()
            )
            advance(1)
    if not truth:
        return dict.fromkeys(_METRICS)
    with redirect_stdout(io.StringIO()):
        labels = sorted({row["category_id"] for row in truth})
        evaluation = COCOeval(_coco(images, labels, truth), _coco(images, labels, found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {name: round(100 * float(value), 2) for name, value in zip(_METRICS, evaluation.stats, strict=False)}


def _coco_rows(image: int, boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
    sized = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    return [
        {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "score": score, "iscrowd": 0}
        for box, label, score in zip(sized, labels.tolist(), scores.tolist(), strict=True)
    ]


def _coco(images: list[int], labels: list[int], rows: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": label} for label in labels],
        "annotations": [{**row, "id": number} for number, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco

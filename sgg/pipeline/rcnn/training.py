"""Detectron2's trainer and COCO's evaluation, fed from the prepared scenes."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.data.detection_utils import filter_empty_instances
from detectron2.data.samplers import TrainingSampler
from detectron2.data.transforms import AugInput
from detectron2.engine import AMPTrainer, SimpleTrainer, hooks
from detectron2.solver import build_lr_scheduler, build_optimizer
from detectron2.structures import Boxes, Instances
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgg.console import progress
from sgg.datasets.prepared import Prepared
from sgg.errors import UserError
from sgg.photos import load_photo
from sgg.pipeline.quiet import first_line

_METRICS = ("AP", "AP50", "AP75")


class _Mapper:
    """An image's number to Detectron2's input, with the config's augmentations."""

    def __init__(self, cfg: CfgNode, prepared: Prepared, training: bool) -> None:
        self.augment = DatasetMapper(cfg, is_train=training).augmentations
        self.colours = slice(None, None, -1 if cfg.INPUT.FORMAT == "BGR" else 1)
        self.prepared = prepared

    def __call__(self, image: int) -> dict[str, Any]:
        scene = self.prepared.scenes[image]
        width, height = scene.size.tolist()
        try:
            photo = load_photo(self.prepared.photos / scene.name, self.prepared.upright, (width, height))
        except UserError as error:  # raised in a worker process, it would arrive wrapped in a traceback
            return {"width": width, "height": height, "error": error}
        sample = AugInput(np.array(photo)[..., self.colours].copy(), boxes=np.array(scene.boxes))
        self.augment(sample)
        targets = Instances(sample.image.shape[:2], gt_boxes=Boxes(torch.tensor(sample.boxes)))
        targets.gt_classes = torch.tensor(scene.labels - 1, dtype=torch.long)
        targets.gt_boxes.clip(targets.image_size)
        pixels = torch.from_numpy(sample.image.transpose(2, 0, 1).copy())
        return {"width": width, "height": height, "image": pixels, "instances": filter_empty_instances(targets)}


def _readable(batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for sample in batch:
        if "error" in sample:
            raise sample["error"]
    return batch


def train(model: Any, cfg: CfgNode, prepared: Prepared) -> None:
    images = prepared.scenes.images("train")
    images = images[np.diff(prepared.scenes.box_offsets)[images] > 0]
    if not len(images):
        raise UserError("the training split has no boxes to fit a detector to; check data.source")
    on_gpu = model.device.type == "cuda"
    loader = build_detection_train_loader(
        dataset=images.tolist(),
        mapper=_Mapper(cfg, prepared, training=True),
        sampler=TrainingSampler(len(images), seed=cfg.SEED),
        total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
        aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
        num_workers=cfg.DATALOADER.NUM_WORKERS if on_gpu else 0,  # on a CPU they would compete with the model
    )
    optimizer = build_optimizer(cfg, model)
    kind = AMPTrainer if on_gpu and cfg.SOLVER.AMP.ENABLED else SimpleTrainer
    trainer = kind(model, map(_readable, loader), optimizer)
    with progress("Fitting the detector", cfg.SOLVER.MAX_ITER, "steps") as advance:
        schedule = hooks.LRScheduler(optimizer, build_lr_scheduler(cfg, optimizer))
        trainer.register_hooks([schedule, hooks.CallbackHook(after_step=lambda _: advance(1))])
        try:
            trainer.train(0, cfg.SOLVER.MAX_ITER)
        except FloatingPointError as error:
            where = f"at step {trainer.iter + 1} ({first_line(error)})"
            raise UserError(f"the detector diverged {where}; lower detector.learning_rate") from None
        except NotImplementedError as error:  # deformable convolutions on a CPU
            raise UserError(f"this detector cannot train on {model.device}: {first_line(error)}") from None


def average_precision(model: Any, cfg: CfgNode, prepared: Prepared) -> dict[str, float | None]:
    """None for each metric if the validation split has no boxes."""
    images, mapper = prepared.scenes.images("val").tolist(), _Mapper(cfg, prepared, training=False)
    truth, found = [], []
    model.eval()
    with torch.inference_mode(), progress("Validating", len(images)) as advance:
        for image in images:
            scene = prepared.scenes[image]
            seen = model(_readable([mapper(image)]))[0]["instances"].to("cpu")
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

"""Detectron2's trainer, fed from the prepared scenes, and the validation of its result."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from pickle import UnpicklingError
from statistics import fmean
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper
from detectron2.data.common import AspectRatioGroupedDataset, MapDataset
from detectron2.data.detection_utils import filter_empty_instances
from detectron2.data.samplers import TrainingSampler
from detectron2.data.transforms import AugInput
from detectron2.engine import AMPTrainer, SimpleTrainer, hooks
from detectron2.solver import build_lr_scheduler, build_optimizer
from detectron2.structures import Boxes, Instances
from torch.utils.data import DataLoader

from sgg.console import progress, say
from sgg.datasets.prepared import Prepared
from sgg.errors import UserError, first_line
from sgg.evaluation.matching import judge_detections, mean_average_precision
from sgg.files.atomic import replacing
from sgg.files.images import load_image
from sgg.structures.boxes import matching_iou

_STEPS_BETWEEN_CHECKPOINTS = 200


class Mapper:
    """An image's number to Detectron2's input, with the config's augmentations."""

    def __init__(self, cfg: CfgNode, prepared: Prepared, training: bool) -> None:
        self.augment = DatasetMapper(cfg, is_train=training).augmentations
        self.colours = slice(None, None, -1 if cfg.INPUT.FORMAT == "BGR" else 1)
        self.prepared = prepared

    def __call__(self, image: int) -> dict[str, Any]:
        scene = self.prepared.scenes[image]
        width, height = scene.size.tolist()
        try:
            decoded = load_image(self.prepared.image_folder / scene.name, self.prepared.upright, (width, height))
        except UserError as error:  # raised in a worker process, it would arrive wrapped in a traceback
            return {"width": width, "height": height, "error": error}
        sample = AugInput(np.array(decoded)[..., self.colours].copy(), boxes=np.array(scene.boxes))
        self.augment(sample)
        targets = Instances(sample.image.shape[:2], gt_boxes=Boxes(torch.tensor(sample.boxes)))
        targets.gt_classes = torch.tensor(scene.labels - 1, dtype=torch.long)
        targets.gt_boxes.clip(targets.image_size)
        pixels = torch.from_numpy(sample.image.transpose(2, 0, 1).copy())
        return {"width": width, "height": height, "image": pixels, "instances": filter_empty_instances(targets)}


def readable(batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for sample in batch:
        if "error" in sample:
            raise sample["error"]
    return batch


def train(model: Any, cfg: CfgNode, prepared: Prepared, checkpoint: Path) -> None:
    """It resumes from `checkpoint`. On a CPU the result is that of an undisturbed fit."""
    steps, state = cfg.SOLVER.MAX_ITER, {}
    with suppress(FileNotFoundError, RuntimeError, EOFError, UnpicklingError):  # a lost checkpoint only costs time
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    start, on_gpu = state.get("step", 0), model.device.type == "cuda"
    loader = DataLoader(
        MapDataset(range(len(prepared.scenes)), Mapper(cfg, prepared, training=True)),
        batch_sampler=islice(_batches(cfg, prepared), start, None),
        num_workers=cfg.DATALOADER.NUM_WORKERS if on_gpu else 0,  # on a CPU they would compete with the model
        collate_fn=list,
    )
    optimizer = build_optimizer(cfg, model)
    kind = AMPTrainer if on_gpu and cfg.SOLVER.AMP.ENABLED else SimpleTrainer
    trainer = kind(model, map(readable, loader), optimizer)

    def after_step(_: object) -> None:
        advance(1)
        if (step := trainer.iter + 1) % min(_STEPS_BETWEEN_CHECKPOINTS, -(-steps // 10)) == 0 or step == steps:
            _save(trainer, step, checkpoint)

    schedule = hooks.LRScheduler(optimizer, build_lr_scheduler(cfg, optimizer))
    trainer.register_hooks([schedule, hooks.CallbackHook(after_step=after_step)])
    if state:
        say(f"Resuming after step {start:,} of {steps:,}")
        _restore(trainer, state)
    with progress("Fitting the detector", steps - start, "steps") as advance:
        try:
            trainer.train(start, steps)
        except FloatingPointError as error:
            where = f"at step {trainer.iter + 1} ({first_line(error)})"
            raise UserError(f"the detector diverged {where}; lower detector.learning_rate") from None
        except NotImplementedError as error:  # deformable convolutions on a CPU
            raise UserError(f"this detector cannot train on {model.device}: {first_line(error)}") from None


def _batches(cfg: CfgNode, prepared: Prepared) -> Iterator[list[int]]:
    """Each step's images, as Detectron2's loader groups them. None is decoded, so skipping steps costs nothing."""
    scenes, size = prepared.scenes, cfg.SOLVER.IMS_PER_BATCH
    images = scenes.images("train")
    if not len(images := images[scenes.box_counts[images] > 0]):
        raise UserError("the training split has no boxes to fit a detector to; check data.source")
    wide = (scenes.sizes[:, 0] > scenes.sizes[:, 1]) & cfg.DATALOADER.ASPECT_RATIO_GROUPING
    drawn = (int(images[row]) for row in TrainingSampler(len(images), seed=cfg.SEED))
    samples = ({"image": image, "width": wide[image], "height": 0} for image in drawn)
    return ([sample["image"] for sample in batch] for batch in AspectRatioGroupedDataset(samples, size))


def _save(trainer: Any, step: int, path: Path) -> None:
    kind, keys, *rest = np.random.get_state()  # the augmentations draw from it
    random = {"torch": torch.get_rng_state(), "numpy": (kind, np.asarray(keys).tolist(), *rest)}
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.save({"step": step, "model": trainer.model.state_dict(), "trainer": trainer.state_dict(), **random}, file)


def _restore(trainer: Any, state: dict[str, Any]) -> None:
    trainer.model.load_state_dict(state["model"])
    trainer.load_state_dict(state["trainer"])
    torch.set_rng_state(state["torch"])
    np.random.set_state(state["numpy"])


def average_precision(model: Any, cfg: CfgNode, prepared: Prepared) -> dict[str, float | None]:
    """COCO's AP, AP50 and AP75 on the validation split; None for each if that has no boxes."""
    images, mapper = prepared.scenes.images("val"), Mapper(cfg, prepared, training=False)
    judged: dict[int, list[np.ndarray]] = {percent: [] for percent in range(50, 100, 5)}
    model.eval()
    with torch.inference_mode(), progress("Validating", len(images)) as advance:
        for image in images.tolist():
            scene, found = prepared.scenes[image], model(readable([mapper(image)]))[0]["instances"].to("cpu")
            labels, scores = found.pred_classes.numpy() + 1, found.scores.numpy()
            overlaps = matching_iou(found.pred_boxes.tensor.numpy(), labels, scene.boxes, scene.labels)
            for percent, own in judged.items():
                own.append(judge_detections(labels, scores, overlaps * (overlaps >= percent / 100)))
            advance(1)
    if not len(annotated := prepared.scenes.take(images).labels):
        return dict.fromkeys(("AP", "AP50", "AP75"))
    by_overlap = {percent: mean_average_precision(np.concatenate(own), annotated) for percent, own in judged.items()}
    metrics = {"AP": fmean(by_overlap.values()), "AP50": by_overlap[50], "AP75": by_overlap[75]}
    return {name: round(value, 2) for name, value in metrics.items()}

"""The prepared scenes as Detectron2's training input."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper
from detectron2.data.detection_utils import filter_empty_instances
from detectron2.data.transforms import AugInput
from detectron2.structures import Boxes, Instances

from sgg.datasets.prepared import Prepared
from sgg.errors import UserError
from sgg.files.images import load_image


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
            photo = load_image(self.prepared.image_folder / scene.name, self.prepared.upright, (width, height))
        except UserError as error:  # raised in a worker process, it would arrive wrapped in a traceback
            return {"width": width, "height": height, "error": error}
        sample = AugInput(np.array(photo)[..., self.colours].copy(), boxes=np.array(scene.boxes))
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

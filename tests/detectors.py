"""Small Detectron2 R-CNNs with seeded weights, written as files that `extract.detector` takes."""

from pathlib import Path

import pytest
import torch
import yaml

from sgg.pipeline.networks.rcnn.config import find_config, read_config
from sgg.settings.overrides import merge

CLASSES = ["cat", "dog", "mat"]

_ZOO_NAMES = {
    "fpn": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "c4": "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",
    "dc5": "COCO-Detection/faster_rcnn_R_50_DC5_1x.yaml",
    "cascade": "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
}
_SMALL = {
    "INPUT": {"MIN_SIZE_TEST": 96, "MAX_SIZE_TEST": 160},
    "MODEL": {
        "DEVICE": "cpu",
        "PIXEL_STD": [57.4, 57.1, 58.4],
        "RESNETS": {"STEM_OUT_CHANNELS": 8, "RES2_OUT_CHANNELS": 16, "WIDTH_PER_GROUP": 4},
        "FPN.OUT_CHANNELS": 32,
        "ANCHOR_GENERATOR.SIZES": [[16, 48]],
        "RPN": {"PRE_NMS_TOPK_TEST": 200, "POST_NMS_TOPK_TEST": 50},
        "ROI_HEADS.NUM_CLASSES": len(CLASSES),
        "ROI_BOX_HEAD.FC_DIM": 64,
        "ROI_MASK_HEAD.CONV_DIM": 4,
    },
}


def write_detector(folder: Path, kind: str = "fpn", seed: int = 0, classes=CLASSES, options=None) -> dict:
    """Write config.yaml and model.pth, and return the `extract` settings that use them. Skips without Detectron2.

    `kind` is fpn, c4, dc5 or cascade, and `options` holds further Detectron2 settings.
    """
    pytest.importorskip("detectron2")
    values = read_config(find_config(_ZOO_NAMES[kind], folder / "zoo"))
    for changes in (_SMALL, {"MODEL.ROI_HEADS.NUM_CLASSES": len(classes), "CLASS_NAMES": list(classes)}, options or {}):
        values = merge(values, changes)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(values))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = _build(folder / "config.yaml")
        for name, value in model.state_dict().items():
            _vary(name, value)
    torch.save({"model": model.state_dict()}, folder / "model.pth")
    return {"detector": f"detectron2:{folder / 'config.yaml'}", "weights": str(folder / "model.pth"), "backbone": None}


def stock_model(folder: Path):
    """The detector in a folder, as Detectron2 itself builds and runs it."""
    model = _build(folder / "config.yaml")
    model.load_state_dict(torch.load(folder / "model.pth")["model"])
    return model.eval().requires_grad_(False)


def _build(config: Path):
    from detectron2.config import get_cfg
    from detectron2.modeling import build_model

    cfg = get_cfg()
    cfg.set_new_allowed(True)
    cfg.merge_from_other_cfg(type(cfg)(yaml.safe_load(config.read_text())))
    return build_model(cfg)


def _vary(name: str, value: torch.Tensor) -> None:
    """Detectron2's initial values would leave norms idle, activations exploding, scores equal and boxes unmoved."""
    if name.endswith("conv3.norm.weight"):
        value.uniform_(0.1, 0.3)
    elif name.endswith(("norm.weight", "norm.running_var")):
        value.uniform_(0.7, 1.3)
    elif name.endswith(("norm.bias", "norm.running_mean")):
        value.normal_(0, 0.1)
    elif name.endswith(("cls_score.weight", "bbox_pred.weight")):
        value.normal_(0, 2 * value[0].numel() ** -0.5)
    elif value.ndim == 4:
        value.normal_(0, value[0].numel() ** -0.5)

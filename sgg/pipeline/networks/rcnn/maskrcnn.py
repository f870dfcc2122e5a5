"""`maskrcnn:FILE`: a maskrcnn-benchmark ResNet or ResNeXt FPN, such as the detector that VG150 papers share.

The file holds no config. Widths, depth, groups, anchors and the number of classes follow from its tensors, and the
rest is Scene-Graph-Benchmark's configuration.
"""

import re
from math import isqrt
from typing import Any

import torch
from detectron2.layers import FrozenBatchNorm2d
from torch import Tensor, nn

from sgg.errors import UserError
from sgg.pipeline.networks.checkpoints import load_strictly, read_weights
from sgg.pipeline.networks.interface import TruncatedSizing
from sgg.pipeline.networks.rcnn.detectron import box_config, build
from sgg.pipeline.networks.rcnn.network import RCNN, Conventions
from sgg.pipeline.networks.weights import NetworkFiles
from sgg.settings.sections import ExtractSettings

_CONVENTIONS = Conventions(TruncatedSizing(600, 1000), bgr=True, inclusive=True)
_DEPTHS = {6: 50, 23: 101, 36: 152}  # by the blocks of the third stage
_LEVELS = ["p2", "p3", "p4", "p5", "p6"]
_STAGES = ["res2", "res3", "res4", "res5"]
_ANCHORS = "rpn.anchor_generator.cell_anchors."
_HEAD = "roi_heads.box.feature_extractor."
_UNUSED = ("roi_heads.relation.", "roi_heads.attribute.", "roi_heads.mask.", "roi_heads.keypoint.", _ANCHORS)
_RENAMINGS = {
    r"^backbone\.body\.": "backbone.bottom_up.",
    r"\.bn(\d)\.": r".conv\1.norm.",
    r"\.downsample\.0\.": ".shortcut.",
    r"\.downsample\.1\.": ".shortcut.norm.",
    **{rf"\.layer{stage}\.": f".res{stage + 1}." for stage in range(1, 5)},
    **{rf"\.fpn\.fpn_inner{stage}\.": f".fpn_lateral{stage + 1}." for stage in range(1, 5)},
    **{rf"\.fpn\.fpn_layer{stage}\.": f".fpn_output{stage + 1}." for stage in range(1, 5)},
    r"^rpn\.head\.": "proposal_generator.rpn_head.",
    r"rpn_head\.cls_logits\.": "rpn_head.objectness_logits.",
    r"rpn_head\.bbox_pred\.": "rpn_head.anchor_deltas.",
    r"\.box\.feature_extractor\.fc6\.": ".box_head.fc1.",
    r"\.box\.feature_extractor\.fc7\.": ".box_head.fc2.",
    r"\.box\.predictor\.": ".box_predictor.",
}


def load_maskrcnn(files: NetworkFiles, settings: ExtractSettings) -> RCNN:
    saved = read_weights(files.path)
    try:
        values = _infer_config(saved)
        anchors = [saved[f"{_ANCHORS}{level}"] for level in range(len(_LEVELS))]
    except KeyError as error:
        raise UserError(f"{files.path} is no maskrcnn-benchmark R-50, 101 or 152 FPN: it lacks {error}") from None
    model = build(box_config(values, files.name), files.name).eval()
    # Beside an attribute head, fc7 is half as wide as fc6. Detectron2's config has one width for both.
    head, (hidden, pooled) = model.roi_heads.box_head, saved[f"{_HEAD}fc6.weight"].shape
    head.fc1, head.fc2 = nn.Linear(pooled, hidden), nn.Linear(hidden, head.fc2.out_features)
    weights = dict(_converted(key, value) for key, value in saved.items() if not key.startswith(_UNUSED))
    load_strictly(model, weights, f"{files.name}, in Detectron2's names")
    for module in model.modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.eps = 0.0
    for cell, inclusive in zip(model.proposal_generator.anchor_generator.cell_anchors, anchors, strict=True):
        cell.copy_(inclusive + torch.tensor([0, 0, 1, 1]))
    return RCNN(model, _CONVENTIONS, settings)


def _infer_config(saved: dict[str, Tensor]) -> dict[str, Any]:
    stem, channels = len(saved["backbone.body.stem.conv1.weight"]), len(saved["backbone.fpn.fpn_layer1.weight"])
    bottleneck, group_width = saved["backbone.body.layer1.0.conv2.weight"].shape[:2]
    width, pooled = len(saved[f"{_HEAD}fc7.weight"]), saved[f"{_HEAD}fc6.weight"].shape[1]
    logits = len(saved["roi_heads.box.predictor.cls_score.weight"])
    blocks = sum(bool(re.fullmatch(r"backbone\.body\.layer3\.\d+\.conv1\.weight", key)) for key in saved)
    model = {
        "PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
        "PIXEL_STD": [1.0, 1.0, 1.0],
        "BACKBONE.NAME": "build_resnet_fpn_backbone",
        "RESNETS": {
            "DEPTH": _DEPTHS.get(blocks, 101),  # the strict load names the blocks of any other depth
            "OUT_FEATURES": _STAGES,
            "STEM_OUT_CHANNELS": stem,
            "RES2_OUT_CHANNELS": len(saved["backbone.body.layer1.0.conv3.weight"]),
            "NUM_GROUPS": bottleneck // group_width,
            "WIDTH_PER_GROUP": group_width,
            # No tensor tells this. That code's ResNets are MSRA's, which stride in the 1 x 1; its ResNeXts do not.
            "STRIDE_IN_1X1": bottleneck == group_width,
        },
        "FPN": {"IN_FEATURES": _STAGES, "OUT_CHANNELS": channels},
        "ANCHOR_GENERATOR": {"SIZES": [[1]], "ASPECT_RATIOS": [[1.0] * len(saved[f"{_ANCHORS}0"])], "OFFSET": 0.0},
        "RPN": {
            "IN_FEATURES": _LEVELS,
            "CONV_DIMS": [len(saved["rpn.head.conv.weight"])],
            "PRE_NMS_TOPK_TEST": 6000,
            "POST_NMS_TOPK_TEST": 1000,
            "NMS_THRESH": 0.7,
        },
        "ROI_HEADS": {"NAME": "StandardROIHeads", "IN_FEATURES": _LEVELS[:-1], "NUM_CLASSES": logits - 1},
        "ROI_BOX_HEAD": {
            "NAME": "FastRCNNConvFCHead",
            "NUM_FC": 2,
            "FC_DIM": width,
            "CLS_AGNOSTIC_BBOX_REG": len(saved["roi_heads.box.predictor.bbox_pred.weight"]) == 8,
            "POOLER_TYPE": "ROIAlign",
            "POOLER_RESOLUTION": isqrt(pooled // channels),
            "POOLER_SAMPLING_RATIO": 2,
        },
    }
    return {"MODEL": model}


def _converted(key: str, value: Tensor) -> tuple[str, Tensor]:
    """Detectron2 has the background last, and no box regressor for it."""
    for old, new in _RENAMINGS.items():
        key = re.sub(old, new, key)
    if ".box_predictor.cls_score." in key:
        value = value.roll(-1, 0)
    elif ".box_predictor.bbox_pred." in key:
        value = value[4:]
    return key, value

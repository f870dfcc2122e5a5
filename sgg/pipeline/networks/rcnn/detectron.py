"""`detectron2:CONFIG`: an R-CNN from Detectron2's own config and weights."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode, get_cfg
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_model

from sgg.errors import UserError, first_line
from sgg.pipeline.networks.checkpoints import load_strictly, read_weights
from sgg.pipeline.networks.interface import Sizing
from sgg.pipeline.networks.rcnn.config import CLASS_NAMES, ONLY_RCNNS
from sgg.pipeline.networks.rcnn.network import RCNN, Conventions
from sgg.pipeline.networks.weights import NetworkFiles
from sgg.settings.overrides import flatten, merge
from sgg.settings.sections import ExtractSettings

_SUPPORTED = {
    "MODEL.META_ARCHITECTURE": ("GeneralizedRCNN", "PanopticFPN"),
    "MODEL.PROPOSAL_GENERATOR.NAME": ("RPN",),
    "MODEL.ANCHOR_GENERATOR.NAME": ("DefaultAnchorGenerator",),
    "MODEL.ROI_HEADS.NAME": ("StandardROIHeads", "Res5ROIHeads", "CascadeROIHeads"),
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": (False,),
    "INPUT.FORMAT": ("BGR", "RGB"),
}
_BOXES_ONLY = {"META_ARCHITECTURE": "GeneralizedRCNN", "MASK_ON": False, "KEYPOINT_ON": False, "WEIGHTS": ""}
_UNUSED = (
    "roi_heads.mask_head.",
    "roi_heads.keypoint_head.",
    "sem_seg_head.",
    "proposal_generator.anchor_generator.",  # these last follow from the config; older releases saved them
    "pixel_mean",
    "pixel_std",
)


def box_config(values: dict[str, Any], name: str) -> CfgNode:
    """Detectron2's defaults under a config's values, without the heads that make no boxes.

    Keys that the installed Detectron2 lacks are let through, since its saved configs list every key of their release.
    """
    cfg = get_cfg()
    cfg.set_new_allowed(True)
    try:
        cfg.merge_from_other_cfg(CfgNode(merge({}, {**values, "MODEL.DEVICE": "cpu"})))
    except (AssertionError, AttributeError, KeyError, ValueError) as error:
        raise UserError(f"{name} is no Detectron2 config: {first_line(error)}") from None
    flat = flatten(cfg)
    for key, choices in _SUPPORTED.items():
        if flat.get(key, choices[0]) not in choices:
            raise UserError(f"{name} has {key}: {flat[key]}; {ONLY_RCNNS}, with {' or '.join(map(str, choices))} there")
    cfg.MODEL.update(_BOXES_ONLY)
    return cfg


def build(cfg: CfgNode, name: str) -> Any:
    try:
        return build_model(cfg)
    except (AssertionError, IndexError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"Detectron2 cannot build {name}: {first_line(error)}") from None


def load_detectron(files: NetworkFiles, settings: ExtractSettings) -> RCNN:
    cfg = box_config(files.config or {}, files.name)
    model = build(cfg, files.name).eval()
    weights = {key: value for key, value in read_weights(files.path).items() if not key.startswith(_UNUSED)}
    load_strictly(model, weights, f"{files.name} ({files.path})")
    short, long = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
    if short <= 0:
        raise UserError(f"{files.name} does not resize its input; set INPUT.MIN_SIZE_TEST in it")
    conventions = Conventions(Sizing(short, long), cfg.INPUT.FORMAT == "BGR", classes=_classes(cfg, files.name))
    return RCNN(model, conventions, settings)


def _classes(cfg: CfgNode, name: str) -> Sequence[str] | None:
    count = cfg.MODEL.ROI_HEADS.NUM_CLASSES
    if names := cfg.get(CLASS_NAMES):
        if len(names) != count:
            raise UserError(f"{name} has {len(names)} {CLASS_NAMES}, but MODEL.ROI_HEADS.NUM_CLASSES is {count}")
        return [str(each) for each in names]
    known = (getattr(MetadataCatalog.get(dataset), "thing_classes", ()) for dataset in cfg.DATASETS.TRAIN)
    return next((list(names) for names in known if len(names) == count), None)

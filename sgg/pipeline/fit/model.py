"""The `detector` settings as a Detectron2 config, and the model that training starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.env import seed_all_rng

from sgg.console import say
from sgg.errors import UserError, suggestion
from sgg.pipeline.networks.checkpoints import check_keys, read_weights
from sgg.pipeline.networks.rcnn.config import CLASS_NAMES, find_config, read_config
from sgg.pipeline.networks.rcnn.detectron import box_config, build
from sgg.settings.overrides import flatten, merge
from sgg.workspace import Workspace

_TINY = Path(__file__).with_name("tiny.yaml")


def training_config(workspace: Workspace, classes: Sequence[str]) -> CfgNode:
    settings = workspace.settings.detector
    name, steps = settings.config, settings.steps
    values = read_config(_TINY if name == "tiny" else find_config(name, workspace.input(name)))
    known = flatten(get_cfg())
    for key in flatten(settings.options):
        if key not in known:
            raise UserError(f"detector.options: Detectron2 has no setting {key}; {suggestion(key, known)[:200]}")
    solver = {
        "MAX_ITER": steps,
        "IMS_PER_BATCH": settings.batch_size,
        "BASE_LR": settings.learning_rate,
        # The shape of Detectron2's 1x schedule, at any length.
        "WARMUP_ITERS": min(1000, steps // 10),
        "STEPS": sorted({steps * 6 // 9, steps * 8 // 9} - {0}),
    }
    values = merge(values, {"SOLVER": solver, "SEED": settings.seed, "DATASETS.TRAIN": []})
    if not settings.weights and flatten(values).get("MODEL.RESNETS.NORM", "FrozenBN") == "FrozenBN":
        values = merge(values, {"MODEL.RESNETS.NORM": "BN", "MODEL.BACKBONE.FREEZE_AT": 0})  # nothing is worth freezing
    vocabulary = {"MODEL.ROI_HEADS.NUM_CLASSES": len(classes), CLASS_NAMES: list(classes)}
    return box_config(merge(merge(values, settings.options), vocabulary), name)


def initial_model(workspace: Workspace, cfg: CfgNode) -> Any:
    """Given weights must fill the ResNet. The layers after it start afresh where the file has none of their shape."""
    settings = workspace.settings.detector
    seed_all_rng(cfg.SEED)
    model = build(cfg, settings.config)
    if not settings.weights:
        return model
    path = workspace.input(settings.weights)
    if not path.is_file():
        raise UserError(f"{path}: no such weight file; correct detector.weights")
    state, saved = model.state_dict(), read_weights(path)
    if not state.keys() & saved.keys():  # an ImageNet backbone, perhaps with Caffe2's names
        saved = align_and_update_state_dicts(state, saved, c2_conversion="conv1_w" in saved)
    fitting = {key: value for key, value in saved.items() if key in state and value.shape == state[key].shape}
    fresh = [key for key, value in state.items() if key not in fitting and value.ndim > 1]
    needed = [key for key in fresh if key.startswith("backbone.") and ".fpn_" not in key]
    check_keys(f"{settings.config} ({path})", set(needed) - saved.keys(), [], set(needed) & saved.keys())
    model.load_state_dict(fitting, strict=False)
    if fresh:
        say(f"Not in {path.name}, so trained from scratch: {', '.join(key.removesuffix('.weight') for key in fresh)}")
    return model

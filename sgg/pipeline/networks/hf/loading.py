"""A Transformers model from the very files that were fingerprinted, and the input that it expects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor
from transformers.utils import logging

from sgg.console import quiet
from sgg.errors import UserError, first_line
from sgg.pipeline.networks.checkpoints import check_keys
from sgg.pipeline.networks.hf import hub
from sgg.pipeline.networks.interface import Sizing
from sgg.pipeline.networks.weights import NetworkFiles

_LONG_SIDE = 2  # times the short side, where the model names no limit
_NAMED_BACKBONE = ("backbone", "backbone_kwargs", "use_timm_backbone", "use_pretrained_backbone")


class Preprocessing(NamedTuple):
    sizing: Sizing
    mean: list[float]
    """In RGB, for values from 0 to 255."""
    std: list[float]
    bgr: bool


@contextmanager
def _loading(files: NetworkFiles, role: str) -> Iterator[None]:
    showed_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with quiet():
            yield
    except Exception as error:  # Transformers has no error class of its own
        raise UserError(f"{files.name} cannot be loaded as a {role}: {first_line(error)}") from None
    finally:
        if showed_progress:
            logging.enable_progress_bar()


def from_folder(auto_class: Any, files: NetworkFiles, role: str, **options: Any) -> Any:
    """A model, a processor or a tokenizer, with no connection and none of its own code."""
    with _loading(files, role):
        return auto_class.from_pretrained(files.path, local_files_only=True, trust_remote_code=False, **options)


def load_model(auto_class: Any, files: NetworkFiles, role: str, **changes: Any) -> Any:
    """With `changes` to its config. Weights that the model has no use for are a task's head, and are left out."""
    config = _config(files, role, changes)
    reported = {"ignore_mismatched_sizes": True, "output_loading_info": True}  # so that the error can name them
    model, report = from_folder(
        auto_class, files, role, config=config, dtype=torch.float32, weights_only=True, **reported
    )
    missing = [key for key in report["missing_keys"] if "pooler." not in key]  # the pooled output is never read
    check_keys(files.name, missing, [], [key for key, *_ in report["mismatched_keys"]])
    return model.eval()


def _config(files: NetworkFiles, role: str, changes: dict[str, Any]) -> Any:
    """Transformers would ask the Hub about a backbone that the config only names, even with `local_files_only`."""
    values = hub.read_config(files.path / hub.CONFIG)
    backbone, options = values.get("backbone"), values.get("backbone_kwargs") or {}
    if not backbone or values.get("backbone_config"):
        config = from_folder(AutoConfig, files, role)
    else:
        if values.get("use_timm_backbone", True):
            stages = {None: [1, 2, 3, 4], 1: [4]}.get(values.get("num_feature_levels"), [2, 3, 4])
            own = {"model_type": "timm_backbone", "backbone": backbone, "out_indices": stages}
            own |= {"use_pretrained_backbone": False} | ({"output_stride": 16} if values.get("dilation") else {})
        else:
            own = hub.find_config(backbone, files.path / backbone)
        values = {key: value for key, value in values.items() if key not in _NAMED_BACKBONE}
        with _loading(files, role):
            config = AutoConfig.for_model(**values | {"backbone_config": own | options})
    config.update(changes)
    return config


def read_preprocessing(files: NetworkFiles, config: Any) -> Preprocessing:
    """From the model's own image processor. A model that was trained on crops has the crop's size as its own."""
    processor = from_folder(AutoImageProcessor, files, "network with an image processor", config=config)
    if timm := getattr(processor, "data_config", None):
        sides, resample = {"height": timm["input_size"][1]}, Image.Resampling[timm["interpolation"].upper()]
    else:
        cropped = getattr(processor, "do_center_crop", False) and processor.crop_size
        sides, resample = dict(cropped or getattr(processor, "size", None) or {}), _resampling(processor)
    short = sides.get("shortest_edge") or sides.get("height") or sides.get("max_height") or 224
    with _loading(files, "network that takes RGB images"):
        return Preprocessing(
            Sizing(short, sides.get("longest_edge") or _LONG_SIDE * short, resample), *_colours(processor)
        )


def _resampling(processor: Any) -> Image.Resampling:
    given = getattr(processor, "resample", None)
    return Image.Resampling.BILINEAR if given is None else Image.Resampling(given)


def _colours(processor: Any) -> tuple[list[float], list[float], bool]:
    """What the processor makes of a black, a red, a green and a blue square tells its range and its channels' order."""
    squares = np.kron(np.eye(4, 3, -1).reshape(2, 2, 3), np.full((32, 32, 1), 255)).astype(np.uint8)
    [pixels] = processor(Image.fromarray(squares), return_tensors="pt")["pixel_values"].double()
    _, height, width = pixels.shape
    black, *colours = (pixels[:, height * row // 4, width * column // 4] for row in (1, 3) for column in (1, 3))
    gains = (torch.stack(colours) - black) / 255
    if bgr := bool(gains[0, 2].abs() > gains[0, 0].abs()):
        gains, black = gains.flip(1), black.flip(0)
    if not (gains.diag().all() and torch.allclose(gains, gains.diag().diag(), atol=1e-6)):
        raise ValueError("its processor does more to colours than scale and shift them")
    return (-black / gains.diag()).tolist(), (1 / gains.diag()).tolist(), bgr

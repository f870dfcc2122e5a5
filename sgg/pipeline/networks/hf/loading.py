"""A Transformers model from the very files that were fingerprinted, and the input that it expects."""

from typing import Any, NamedTuple

import orjson
import torch
from PIL import Image
from transformers.utils import logging

from sgg.console import quiet
from sgg.errors import UserError, first_line
from sgg.pipeline.networks.checkpoints import check_keys
from sgg.pipeline.networks.interface import Sizing
from sgg.pipeline.networks.weights import NetworkFiles

_LONG_SIDE = 2  # times the short side, where the model names no limit


class Preprocessing(NamedTuple):
    sizing: Sizing
    mean: list[float]
    std: list[float]


def from_folder(auto_class: Any, files: NetworkFiles, role: str, **options: Any) -> Any:
    """A model or a tokenizer, with no connection and none of its own code."""
    showed_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with quiet():
            return auto_class.from_pretrained(files.path, local_files_only=True, trust_remote_code=False, **options)
    except Exception as error:  # Transformers has no error class of its own
        raise UserError(f"{files.name} cannot be loaded as a {role}: {first_line(error)}") from None
    finally:
        if showed_progress:
            logging.enable_progress_bar()


def load_model(auto_class: Any, files: NetworkFiles, role: str) -> Any:
    """Weights that the model has no use for are those of a task's head, and are left out."""
    reported = {"ignore_mismatched_sizes": True, "output_loading_info": True}  # so that the error can name them
    model, report = from_folder(auto_class, files, role, dtype=torch.float32, weights_only=True, **reported)
    missing = [key for key in report["missing_keys"] if "pooler." not in key]  # the pooled output is never read
    check_keys(files.name, missing, [], [key for key, *_ in report["mismatched_keys"]])
    return model.eval()


def read_preprocessing(files: NetworkFiles, config: Any) -> Preprocessing:
    """A model that was trained on crops has the crop's size as its own."""
    path = files.path / "preprocessor_config.json"
    if timm := getattr(config, "pretrained_cfg", None):
        values = {"size": timm["input_size"][-1], "image_mean": timm["mean"], "image_std": timm["std"]}
    else:
        try:
            values = orjson.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(
                f"{files.name}: {path} must give its input's size and colours: {first_line(error)}"
            ) from None
    size = (values.get("do_center_crop", True) and values.get("crop_size")) or values.get("size") or 224
    sides = size if isinstance(size, dict) else {"shortest_edge": size, "longest_edge": values.get("max_size")}
    short = sides.get("shortest_edge") or sides.get("height") or sides.get("max_height") or 224
    resample = Image.Resampling(values.get("resample", Image.Resampling.BILINEAR))
    sizing = Sizing(short, sides.get("longest_edge") or _LONG_SIDE * short, resample)
    unit = 1 / values.get("rescale_factor", 1 / 255) if values.get("do_rescale", True) else 1.0
    normalized = values.get("do_normalize", True)
    mean = values.get("image_mean", [0.5] * 3) if normalized else [0.0] * 3
    std = values.get("image_std", [0.5] * 3) if normalized else [1.0] * 3
    return Preprocessing(sizing, [value * unit for value in mean], [value * unit for value in std])

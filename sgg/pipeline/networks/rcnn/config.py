"""Detectron2's YAML configs as plain values, read without importing Detectron2 or running anything in them."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sgg.errors import UserError
from sgg.settings.overrides import merge, read_yaml

CLASS_NAMES = "CLASS_NAMES"
"""The one key that sgg adds to Detectron2's: the detector's classes, without the background."""

ONLY_RCNNS = "sgg runs Faster, Mask and Cascade R-CNNs from YAML configs"


def require_detectron2() -> Path:
    """The folder of the installed package."""
    spec = find_spec("detectron2")
    if spec is None or spec.origin is None:
        raise UserError("this detector needs Detectron2; install it with `conda install -c conda-forge detectron2`")
    return Path(spec.origin).parent


def find_config(name: str, local: Path) -> Path:
    """The file `local` if it exists, or else the model zoo's config of that name."""
    if local.is_file():
        return local
    path = (
        require_detectron2() / "model_zoo" / "configs" / (name if name.endswith((".yaml", ".py")) else f"{name}.yaml")
    )
    if not path.is_file():
        example = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
        raise UserError(f"{name} is neither a file ({local}) nor a name in Detectron2's model zoo, such as {example}")
    return path


def read_config(path: Path, heirs: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A config merged into its chain of `_BASE_` files."""
    if path.suffix == ".py":
        raise UserError(f"{path} is Python code, which is never run; {ONLY_RCNNS}")
    try:
        values = read_yaml(path)
    except UserError as error:
        if "yaml.org,2002:python" in str(error):
            raise UserError(f"{path} holds Python code, which is never run; {ONLY_RCNNS}") from None
        raise
    bases = values.pop("_BASE_", [])
    merged: dict[str, Any] = {}
    for name in bases if isinstance(bases, list) else [bases]:
        base = (path.parent / Path(str(name)).expanduser()).resolve()
        if not base.is_file() or base in heirs:
            raise UserError(f"{path}: its _BASE_, {name}, {'inherits from itself' if base in heirs else 'is no file'}")
        merged = merge(merged, read_config(base, (*heirs, base)))
    merged = merge(merged, values)
    for section in ("MODEL", "INPUT", "DATASETS"):
        if not isinstance(merged.get(section, {}), dict):
            raise UserError(f"{path}: {section} must hold `KEY: value` lines")
    return merged


def for_inference(config: dict[str, Any]) -> dict[str, Any]:
    """What decides a detector's output and class names. No path is part of it."""
    kept = {key: config[key] for key in ("INPUT", CLASS_NAMES) if key in config}
    kept["MODEL"] = {key: value for key, value in config.get("MODEL", {}).items() if key not in ("WEIGHTS", "DEVICE")}
    if datasets := config.get("DATASETS", {}).get("TRAIN"):  # Detectron2 knows its own datasets' classes
        kept["DATASETS"] = {"TRAIN": datasets}
    return kept

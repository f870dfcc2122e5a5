"""Finding a Hugging Face model's files: in a folder, in the local cache or, once, on the Hub."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from sgg.console import quiet, say
from sgg.errors import UserError, first_line

CONFIG, _PREPROCESSOR, _PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in the order that Transformers tries them
_PATIENCE = 10
"""Seconds for the Hub's first answer. A firewall may drop the request, and the download would wait for ever."""
_UNREVISED = (
    *("dinov2", "dinov2_with_registers", "vit", "clip", "clip_vision_model", "siglip", "siglip_vision_model"),
    *("resnet", "convnext", "detr", "conditional_detr", "deformable_detr", "rt_detr"),
)
"""Model types whose features are still those of the first stores."""


def read_config(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged, which loading the model then reports."""
    with suppress(OSError, TypeError, ValueError):
        return dict(orjson.loads(path.read_bytes()))
    return {}


def model_files(folder: Path) -> list[Path]:
    """Every file that loading the model reads; none if one is missing."""
    if not (folder / CONFIG).is_file():
        return []
    configs = [folder / name for name in (CONFIG, _PREPROCESSOR) if (folder / name).is_file()]
    if "image_processor" in read_config(folder / _PROCESSOR):
        configs.append(folder / _PROCESSOR)
    for name in _WEIGHTS:
        if (folder / name).is_file():
            return [*configs, folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            shards = [folder / shard for shard in sorted(set(orjson.loads(index.read_bytes())["weight_map"].values()))]
            return [*configs, *shards] if all(shard.is_file() for shard in shards) else []
    return []


def revision(folder: Path) -> int:
    """Revision 0 had other defaults than Transformers for colours that the processor's file leaves out."""
    unrevised = read_config(folder / CONFIG).get("model_type") in _UNREVISED
    return 0 if unrevised and "image_mean" in read_config(folder / _PREPROCESSOR) else 1


def find_model(name: str, local: Path, extra: Sequence[str] = ()) -> Path:
    """The folder of the model `hf:name`, which is `local` if that exists. `extra` matches more files to fetch."""
    choices = [[CONFIG, _PREPROCESSOR, *extra, f"{Path(own).stem}*{Path(own).suffix}*"] for own in _WEIGHTS]
    folder = local if local.is_dir() else _snapshot(name, local, choices, model_files)
    if not model_files(folder):
        raise UserError(f"hf:{name}: {folder} must hold {CONFIG} and {' or '.join(_WEIGHTS)}")
    return folder


def find_config(name: str, local: Path) -> dict[str, Any]:
    """A model's config alone."""
    folder = local if local.is_dir() else _snapshot(name, local, [[CONFIG]], lambda own: (own / CONFIG).is_file())
    return read_config(folder / CONFIG)


def _snapshot(name: str, local: Path, choices: list[list[str]], is_whole: Callable[[Path], object]) -> Path:
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    for patterns in choices:
        with suppress(OSError, ValueError), quiet():
            folder = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
            if is_whole(folder):
                return folder
    say(f"Downloading {name} from Hugging Face")
    try:
        with quiet(), disable_progress_bars():
            model_info(name, timeout=_PATIENCE)
            for patterns in choices:
                folder = Path(snapshot_download(name, allow_patterns=[*patterns, _PROCESSOR]))
                if is_whole(folder):
                    break
    except Exception as error:  # the Hub's client lets its HTTP library's errors through
        raise UserError(
            f"hf:{name} is not a folder ({local}) and cannot be downloaded: {first_line(error)}; "
            f"check the name, or run `hf download {name}` on a machine with a connection and the same HF_HOME"
        ) from None
    return folder

"""Finding a Hugging Face model's files: in a folder, in the local cache or, once, on the Hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from sgg.console import quiet, say
from sgg.errors import UserError, first_line

_CONFIGS = ("config.json", "preprocessor_config.json")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in the order that Transformers tries them


def model_files(folder: Path) -> list[Path]:
    """Every file that loading the model reads; none if one is missing."""
    if not (folder / _CONFIGS[0]).is_file():
        return []
    configs = [folder / name for name in _CONFIGS if (folder / name).is_file()]
    for name in _WEIGHTS:
        if (folder / name).is_file():
            return [*configs, folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            shards = [folder / shard for shard in sorted(set(orjson.loads(index.read_bytes())["weight_map"].values()))]
            return [*configs, *shards] if all(shard.is_file() for shard in shards) else []
    return []


def find_model(name: str, local: Path, extra: Sequence[str] = ()) -> Path:
    """The folder of the model `hf:name`, which is `local` if that exists. `extra` matches more files to fetch."""
    folder = local if local.is_dir() else _snapshot(name, local, extra)
    if not model_files(folder):
        raise UserError(f"hf:{name}: {folder} must hold config.json and {' or '.join(_WEIGHTS)}")
    return folder


def _snapshot(name: str, local: Path, extra: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    choices = [[*_CONFIGS, *extra, f"{Path(weights).stem}*{Path(weights).suffix}*"] for weights in _WEIGHTS]
    for patterns in choices:
        with suppress(OSError, ValueError), quiet():
            folder = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
            if model_files(folder):
                return folder
    say(f"Downloading {name} from Hugging Face")
    try:
        with quiet(), disable_progress_bars():
            for patterns in choices:
                folder = Path(snapshot_download(name, allow_patterns=patterns))
                if model_files(folder):
                    break
    except Exception as error:  # the Hub's client lets its HTTP library's errors through
        raise UserError(f"hf:{name} is not a folder ({local}) and cannot be downloaded: {first_line(error)}") from None
    return folder

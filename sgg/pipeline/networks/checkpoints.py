"""Reading weight files without running code from them, and refusing weights that do not fit."""

import codecs
import pickle
from collections import OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy._core import multiarray, numeric
from torch import Tensor, nn

from sgg.errors import UserError, first_line

_BUILDERS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": codecs.encode,
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    **{
        f"numpy.{core}.{module.__name__.rpartition('.')[2]}.{name}": getattr(module, name)
        for core in ("core", "_core")  # NumPy 1 and 2
        for module, name in ((multiarray, "_reconstruct"), (multiarray, "scalar"), (numeric, "_frombuffer"))
    },
}
"""All that a pickle may call: what builds arrays and mappings."""


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _BUILDERS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _BUILDERS[f"{module}.{name}"]


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    if path.suffix == ".pkl":
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()
    # Trainers save NumPy numbers beside the weights.
    numbers = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    with torch.serialization.safe_globals([*numbers, *((builder, name) for name, builder in _BUILDERS.items())]):
        return torch.load(path, map_location="cpu", weights_only=True)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a .pth, .pkl or .safetensors file, by their names in the model."""
    try:
        saved = _read(path)
    except pickle.UnpicklingError:
        raise UserError(f"{path} is damaged or holds more than weights, and code is never run from it") from None
    except Exception as error:  # a damaged file fails in whatever way its bytes lead to
        raise UserError(f"{path} cannot be read as a weight file: {first_line(error)}") from None
    if isinstance(saved, Mapping):
        saved = saved.get("model", saved.get("blobs", saved))
    weights = {
        str(name).removeprefix("module."): value if isinstance(value, Tensor) else torch.tensor(value)
        for name, value in (saved.items() if isinstance(saved, Mapping) else ())
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "fiu")
    }
    if not weights:
        raise UserError(f"{path} holds no weights, at its top or under `model`")
    return weights


def load_strictly(model: nn.Module, weights: Mapping[str, Tensor], what: str) -> None:
    def shapes(tensors: Mapping[str, Tensor]) -> dict[str, list[int]]:
        return {name: list(value.shape) for name, value in tensors.items() if not name.endswith("num_batches_tracked")}

    wanted, found = shapes(model.state_dict()), shapes(weights)
    reshaped = [f"{key} ({found[key]}, not {shape})" for key, shape in wanted.items() if found.get(key, shape) != shape]
    check_keys(what, wanted.keys() - found.keys(), found.keys() - wanted.keys(), reshaped)
    model.load_state_dict(weights, strict=False)


def check_keys(what: str, missing: Collection[str], unexpected: Collection[str], reshaped: Collection[str]) -> None:
    faults = [
        f"{fault} {', '.join(sorted(keys)[:3])}{f' and {len(keys) - 3} more' if len(keys) > 3 else ''}"
        for fault, keys in (("missing", missing), ("unexpected", unexpected), ("wrong shape of", reshaped))
        if keys
    ]
    if faults:
        raise UserError(f"the weights do not fit {what}: {'; '.join(faults)}")

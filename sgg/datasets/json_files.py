"""Reading other projects' JSON files against a declared shape, with one line on the first mistake."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from sgg.errors import UserError
from sgg.structures.records import LENIENT, ImageName

T = TypeVar("T")

Box = tuple[float, float, float, float]


def read_json(path: Path, shape: type[T]) -> T:
    return _checked(_adapter(shape), load_json(path), str(path))


def read_list(path: Path, shape: type[T]) -> Iterator[tuple[str, T]]:
    """Each entry with its place. Entries are checked one at a time, so that a large file is in memory only once."""
    entries, adapter = load_json(path), _adapter(shape)
    if not isinstance(entries, list):
        raise UserError(f"{path}: expected a list with an entry for each image; check data.format")
    for number, entry in enumerate(entries, 1):
        place = f"{path}, entry {number}"
        yield place, _checked(adapter, entry, place)


def read_mapping(path: Path, shape: type[T]) -> Iterator[tuple[str, str, T]]:
    """The same for a mapping from images: each entry's place, image and value."""
    entries, keys, adapter = load_json(path), _adapter(ImageName), _adapter(shape)
    if not isinstance(entries, dict):
        raise UserError(f"{path}: expected a mapping with an entry for each image; check data.format")
    for key, entry in entries.items():
        place = f"{path}, image {key!r:.80}"
        yield place, _checked(keys, key, place), _checked(adapter, entry, place)


def load_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"{path}: no such file; check data.source and data.format") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON in UTF-8 ({error})") from None


def _adapter(shape: Any) -> TypeAdapter[Any]:
    """For a list of one, because pydantic takes no config for a TypedDict itself."""
    return TypeAdapter(list[shape], config=LENIENT)


def _checked(adapter: TypeAdapter[Any], value: Any, place: str) -> Any:
    try:
        return adapter.validate_python([value])[0]
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"][1:]))
        raise UserError(": ".join(filter(None, [place, key, error["msg"]]))) from None

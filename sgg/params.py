"""Reading settings: YAML files, `-S key=value` overrides, and messages that name the wrong key."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from sgg.errors import UserError, suggestion
from sgg.limits import MAX_YAML_BYTES

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, where: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{where}, line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{where} is not UTF-8 text; save it as UTF-8") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_YAML_BYTES:,} bytes")
    values = _parse(path.read_bytes(), path) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold `key: value` lines")
    return values


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """["train.epochs=3"] to {"train.epochs": 3}."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"-S {assignment}: write key=value, such as train.epochs=3")
        overrides[key.strip()] = _parse(value, f"-S {assignment}")
    return overrides


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"train": {"epochs": 3}} to {"train.epochs": 3}."""
    flat = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and (value or "." not in f"{prefix}{key}")  # {} is a setting's value
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def merge(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Nested values with overrides applied, whose keys may be dotted or nested."""
    merged = copy.deepcopy(dict(values))
    for key, value in flatten(overrides).items():
        *parents, last = key.split(".")
        section = merged
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[last] = value
    return merged


def validate(model: type[Model], values: Any, where: object, prefix: str = "") -> Model:
    """Typed settings, or one line on the first mistake. `prefix` is the dotted key of the section."""
    try:
        return model.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
    location = [str(part) for part in error["loc"]]
    key = prefix + ".".join(location)
    section: Any = model
    for part in location[:-1]:
        field = getattr(section, "model_fields", {}).get(part)
        section = field and field.annotation
    known = getattr(section, "model_fields", None)
    if known is not None and location and location[-1] not in known:
        parent = key.removesuffix(location[-1])
        hint = suggestion(location[-1], known).replace("did you mean ", f"did you mean {parent}")
        raise UserError(f"{where}: there is no setting {key}; {hint}")
    if error["type"] == "value_error":
        raise UserError(f"{where}: {key.rstrip('.') or 'settings'}: {error['ctx']['error']}")
    if error["type"] == "missing":
        raise UserError(f"{where}: {key} is missing")
    raise UserError(f"{where}: {key} is {error['input']!r:.80}, but {error['msg'][0].lower()}{error['msg'][1:]}")

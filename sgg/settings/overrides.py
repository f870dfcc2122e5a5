"""Reading settings: YAML files, `-S key=value` overrides, and messages that name the wrong key."""

import copy
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from sgg.errors import MAX_YAML_BYTES, UserError, first_line, suggestion
from sgg.settings.sections import TrainSettings

Model = TypeVar("Model", bound=BaseModel)

_FIXES = {
    r"'\t'": "; use spaces, not tabs",
    "escape": "; write a path with / or without the double quotes",
}
"""By a part of the parser's complaint."""

_MAX_VALUES, _MAX_CHARACTERS, _MAX_DEPTH = 200_000, 8 * MAX_YAML_BYTES, 32
_TOO_DEEP = f"is nested beyond the limit of {_MAX_DEPTH} levels"


def parse_yaml(text: str | bytes, where: object) -> Any:
    """With DVC's parser, so that both read the same values. In PyYAML's older dialect the predicate `on` is true."""
    parser = YAML(typ="safe", pure=True)
    try:
        if (document := parser.compose(text)) is None:
            return None
        _check_nodes(document, parser, where)
        return parser.constructor.construct_document(document)
    except RecursionError:
        raise UserError(f"{where} {_TOO_DEEP}; flatten it") from None
    except (AssertionError, TypeError, ValueError) as error:  # an unknown version of YAML, or a mapping as a key
        raise UserError(f"{where} cannot be read as YAML: {first_line(error)}") from None
    except MarkedYAMLError as error:
        problem = " ".join(error.problem.split())
        if problem.startswith("found duplicate key"):
            problem = problem.split('"')[1] + " is set twice"
        fix = next((fix for part, fix in _FIXES.items() if part in problem), "")
        raise UserError(f"{where}, line {error.problem_mark.line + 1}: {problem}{fix}") from None
    except YAMLError:
        raise UserError(f"{where} holds a control character, or is not UTF-8 text; save it as UTF-8") from None


def _check_nodes(document: Node, parser: YAML, where: object) -> None:
    """Visit each value as often as aliases repeat it, and count its whole dotted key, as `flatten` will."""
    pending: list[tuple[Node, tuple[Node, ...], int]] = [(document, (), 0)]
    values = characters = 0
    while pending:
        node, parents, key_length = pending.pop()
        place = f"{where}, line {node.start_mark.line + 1}"
        if node in parents:
            raise UserError(f"{place}: &{node.anchor} holds an alias of itself; write the value out")
        if len(parents) > _MAX_DEPTH:
            raise UserError(f"{place}: a value {_TOO_DEEP}; flatten it")
        characters, parents = characters + key_length, (*parents, node)
        if isinstance(node, ScalarNode):
            characters += len(node.value)
            try:
                if node.value != "<<":  # it merges two mappings, and is no value
                    repr(parser.constructor.construct_object(node))  # which Python refuses for a huge number
            except (AttributeError, LookupError, OverflowError, ValueError):
                kind = str(node.tag).rpartition(":")[2].replace("timestamp", "date")
                raise UserError(f"{place}: {node.value!r:.40} is no valid {kind}; put text in quotes") from None
        else:
            values += len(node.value)
            if isinstance(node, MappingNode):
                pending += [(own, parents, key_length + len(pair[0].value)) for pair in node.value for own in pair]
            else:
                pending += [(item, parents, key_length) for item in node.value]
        if values > _MAX_VALUES or characters > _MAX_CHARACTERS:
            limit = f"{_MAX_VALUES:,} values or {_MAX_CHARACTERS:,} characters"
            raise UserError(f"{where} grows past the limit of {limit} once its aliases are written out; use fewer")


def to_yaml(value: Any, flow: bool | None = False, old_dialect: bool = False) -> str:
    """`flow` of None puts only the innermost lists on one line. `old_dialect` is for Detectron2, which uses PyYAML."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style, writer.width, writer.sort_base_mapping_type_on_output = flow, 10**6, False  # type: ignore[assignment]
    writer.version = (1, 1) if old_dialect else None
    writer.dump(value, text)
    return text.getvalue()


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_YAML_BYTES:,} bytes")
    if (text := path.read_bytes()).count(b",") + text.count(b"\n") > _MAX_VALUES:  # parsing those takes seconds
        raise UserError(f"{path} has more than the limit of {_MAX_VALUES:,} values")
    values = parse_yaml(text, path) or {}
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
        overrides[key.strip()] = parse_yaml(value, f"-S {assignment}")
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
        if len(parents) > _MAX_DEPTH:
            raise UserError(f"the setting {key:.40}... {_TOO_DEEP}; shorten its key")
        section = merged
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[last] = value
    return merged


def _members(annotation: Any) -> list[Any]:
    """All that is inside a type, such as a Literal's choices and the None of an optional one."""
    return [annotation, *(member for part in get_args(annotation) for member in _members(part))]


def _respelled(model: type[BaseModel], values: Any) -> Any:
    """With choices in any letter case, such as PredCls, and Python's None for null."""
    if not isinstance(values, dict):
        return values
    values = dict(values)
    for key in values.keys() & model.model_fields.keys():
        value, annotation = values[key], model.model_fields[key].annotation
        members = _members(annotation)
        named = model is TrainSettings and key in ("head", "modules", "debias", "loss")
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            values[key] = _respelled(annotation, value)
        elif str(value).lower() == "none" and (type(None) in members or get_origin(annotation) is list):
            values[key] = None
        elif named or any(get_origin(member) is Literal for member in members):
            values[key] = (
                [_choice(item, members, named) for item in value]
                if isinstance(value, list)
                else _choice(value, members, named)
            )
    return values


def _choice(value: Any, choices: list[Any], component: bool) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    return word if word in choices or (component and ":" not in word) else value


def validate(model: type[Model], values: Any, where: object, prefix: str = "") -> Model:
    """Typed settings, or one line on the first mistake. `prefix` is the dotted key of the section."""
    try:
        return model.model_validate(_respelled(model, values))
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

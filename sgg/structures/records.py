"""The file format of annotations and predictions: one scene on each line, as JSON."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
import orjson
from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    with_config,
)
from typing_extensions import TypedDict

from sgg.errors import MAX_LINE_BYTES, UserError
from sgg.files.atomic import replacing
from sgg.files.text import numbered_lines
from sgg.structures.scenes import Scene, Vocabulary, normal_name


def _label(name: str, info: ValidationInfo) -> str:
    """The context says whether the spelling is kept."""
    if not (normal := normal_name(name)):
        raise ValueError("a label needs at least 1 character")
    return name if info.context else normal


Name = Annotated[str, StringConstraints(strip_whitespace=False), AfterValidator(_label)]
Text = Annotated[str, Field(min_length=1, max_length=1024)]
ImageName = Annotated[Text, AfterValidator(lambda path: path.replace("\\", "/"))]
Score = Annotated[float, Field(ge=0)]
Side = Annotated[int, Field(ge=1, le=2**20)]
LENIENT = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True, coerce_numbers_to_str=True)


class ObjectRecord(TypedDict):
    label: Name
    box: Annotated[list[float], Field(min_length=4, max_length=4)]
    score: NotRequired[Score]


class RelationRecord(TypedDict):
    subject: int
    predicate: Name
    object: int
    score: NotRequired[Score]


Relations = Annotated[list[RelationRecord], GetPydanticSchema(lambda kind, build: build(kind | None))]
"""A file may have null, which is read as none."""


@with_config(LENIENT | ConfigDict(extra="allow"))
class Record(TypedDict):
    image: ImageName
    split: NotRequired[str | None]
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]
    objects: list[ObjectRecord]
    relations: NotRequired[Relations]


_RECORD = TypeAdapter(Record)
_MEANT = {key: key for key in Record.__optional_keys__} | {"relation": "relations", "relationships": "relations"}
"""Other keys are ignored, but ignoring one of these would lose relations or put test images into training."""


def read_records(path: Path, as_written: bool = False) -> Iterator[tuple[str, Record]]:
    """Each scene with its place in the file, checked, and with labels in their normal spelling or `as_written`."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    for number, line in numbered_lines(path, "a scene"):
        place = f"{path}, line {number}"
        yield place, _parse(line, place, as_written)


def _parse(line: bytes, place: str, as_written: bool) -> Record:
    try:
        record = _RECORD.validate_json(line, context=as_written)
    except ValidationError as errors:
        error = errors.errors()[0]
        if not error["loc"]:
            raise UserError(f"{place}: expected one scene as UTF-8 JSON on one line ({error['msg']})") from None
        raise UserError(f"{place}: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None
    for key in record:
        if (meant := _MEANT.get(key.strip().lower())) and meant not in record:
            raise UserError(f'{place}: write "{meant}" for "{key}"')
    count = len(record["objects"])
    record["relations"] = record.get("relations") or []
    for relation in record["relations"]:
        if not (0 <= relation["subject"] < count and 0 <= relation["object"] < count):
            both = f"{relation['subject']} and {relation['object']}"
            raise UserError(f"{place}: a relation joins objects {both}, but there are {count}, counted from 0")
    return record


def shortest(values: np.ndarray) -> list[Any]:
    """With the fewest digits that read back as the same float32: 48.69, where `tolist` gives 48.689998626708984."""
    return orjson.loads(orjson.dumps(np.array(values, np.float32, order="C"), option=orjson.OPT_SERIALIZE_NUMPY))


def to_record(scene: Scene, vocabulary: Vocabulary, split: str | None = None) -> Record:
    """A scene with names for its numbers."""
    classes, predicates = vocabulary.classes, vocabulary.predicates
    width, height = scene.size.tolist()
    boxes = shortest(scene.boxes)
    record: Record = {
        "image": scene.name,
        "split": split,
        "width": width,
        "height": height,
        "objects": [{"label": classes[label], "box": box} for label, box in zip(scene.labels, boxes, strict=True)],
        "relations": [{"subject": s, "predicate": predicates[p], "object": o} for s, o, p in scene.relations.tolist()],
    }
    if split is None:
        del record["split"]
    return record


def write_records(path: Path, records: Iterable[Record]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        for record in records:
            file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))


_TEXT, _NUMBER = rb'"(?:[^"\\]|\\.)*+"', rb"[-+.e\d]++"
_PREDICTED = re.compile(
    rb'{"image":%(text)b,(?:"split":"\w+",)?"width":\d+,"height":\d+,'
    rb'"objects":\[(?:{"label":%(text)b,"box":\[(?:%(number)b,?){4}\],"score":%(number)b},?)*+\],'
    rb'"relations":\[(?:{"subject":\d+,"predicate":%(text)b,"object":\d+,"score":%(number)b},?)*+\]'
    rb'(?:,"predicates":\[(?:%(text)b,?)*+\],"pairs":[][,\d]++"probabilities":[][,.e\d+-]++)?}\n'
    % {b"text": _TEXT, b"number": _NUMBER}
)


def holds_own_predictions(path: Path) -> bool:
    """Whether every line is spelled exactly as sgg writes a prediction. Annotations and other tools' files are not."""
    with path.open("rb") as file:
        return all(map(_PREDICTED.fullmatch, iter(partial(file.readline, MAX_LINE_BYTES), b"")))

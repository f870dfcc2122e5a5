"""The file format of annotations and predictions: one scene on each line, as JSON."""

import codecs
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, NotRequired

import numpy as np
import orjson
from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    with_config,
)
from typing_extensions import TypedDict

from sgg.errors import UserError
from sgg.limits import MAX_BOXES, MAX_LINE_BYTES
from sgg.outputs import replacing
from sgg.scenes import Scene, Vocabulary, normal_name


def _label(name: str, info: ValidationInfo) -> str:
    """The context says whether the spelling is kept."""
    if not (normal := normal_name(name)):
        raise ValueError("a label needs at least 1 character")
    return name if info.context else normal


Name = Annotated[str, StringConstraints(strip_whitespace=False), AfterValidator(_label)]
Score = Annotated[float, Field(ge=0)]
Side = Annotated[int, Field(ge=1, le=2**20)]


class ObjectRecord(TypedDict):
    label: Name
    box: Annotated[list[float], Field(min_length=4, max_length=4)]
    score: NotRequired[Score]


class RelationRecord(TypedDict):
    subject: int
    predicate: Name
    object: int
    score: NotRequired[Score]


@with_config(ConfigDict(allow_inf_nan=False, str_strip_whitespace=True, coerce_numbers_to_str=True))
class Record(TypedDict):
    image: Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(lambda path: path.replace("\\", "/"))]
    split: NotRequired[str | None]
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]
    objects: Annotated[list[ObjectRecord], Field(max_length=MAX_BOXES)]
    relations: NotRequired[list[RelationRecord]]


_RECORD = TypeAdapter(Record)


def read_records(path: Path, as_written: bool = False) -> Iterator[tuple[str, Record]]:
    """Each scene with its place in the file, checked, and with labels in their normal spelling or `as_written`."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
            place = f"{path}, line {number}"
            if len(line) > MAX_LINE_BYTES:
                raise UserError(f"{place} is longer than the limit of {MAX_LINE_BYTES:,} bytes; write a scene a line")
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                yield place, _parse(line, place, as_written)


def _parse(line: bytes, place: str, as_written: bool) -> Record:
    try:
        record = _RECORD.validate_json(line, context=as_written)
    except ValidationError as errors:
        error = errors.errors()[0]
        if not error["loc"]:
            raise UserError(f"{place}: expected one scene as UTF-8 JSON on one line ({error['msg']})") from None
        raise UserError(f"{place}: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None
    count = len(record["objects"])
    for relation in record.setdefault("relations", []):
        if not (0 <= relation["subject"] < count and 0 <= relation["object"] < count):
            ends = f"{relation['subject']} and {relation['object']}"
            raise UserError(f"{place}: a relation joins objects {ends}, but there are {count}, counted from 0")
    return record


def to_record(scene: Scene, vocabulary: Vocabulary, split: str | None = None) -> Record:
    """A scene with names for its numbers."""
    classes, predicates = vocabulary.classes, vocabulary.predicates
    width, height = scene.size.tolist()
    # orjson prints a float32 in its shortest form: 48.69, where `tolist` gives 48.689998626708984.
    boxes = orjson.loads(orjson.dumps(np.array(scene.boxes), option=orjson.OPT_SERIALIZE_NUMPY))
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

"""Annotated scenes as flat arrays, and the vocabulary that numbers their labels."""

import unicodedata
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, get_args

import numpy as np

from sgg import ragged
from sgg.fingerprints import digest

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
BACKGROUND = "__background__"


@lru_cache(maxsize=2**16)
def normal_name(name: str) -> str:
    """The one spelling of a label: lower case, composed accents, single spaces."""
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


@dataclass(frozen=True)
class Vocabulary:
    """Names by number. Entry 0 of both is the background."""

    classes: tuple[str, ...]
    predicates: tuple[str, ...]

    @cached_property
    def class_ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes) if number}

    @cached_property
    def predicate_ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.predicates) if number}

    def to_json(self) -> dict[str, list[str]]:
        return {"classes": list(self.classes), "predicates": list(self.predicates)}

    @classmethod
    def from_json(cls, names: dict[str, list[str]]) -> "Vocabulary":
        return cls(tuple(names["classes"]), tuple(names["predicates"]))


class Scene(NamedTuple):
    """One image's rows of `Scenes`."""

    name: str
    size: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    relations: np.ndarray


@dataclass(frozen=True)
class Scenes:
    """A dataset. The arrays may be memory-mapped, so read the rows that you need."""

    vocabulary: Vocabulary
    names: np.ndarray
    """[images] UTF-8 bytes: each photo's path under the photos' folder."""
    splits: np.ndarray
    """[images] int8: positions in `SPLITS`."""
    sizes: np.ndarray
    """[images, 2] int32: width and height."""
    box_offsets: np.ndarray
    """[images + 1] int64."""
    boxes: np.ndarray
    """[boxes, 4] float32."""
    labels: np.ndarray
    """[boxes] int32, from 1."""
    relation_offsets: np.ndarray
    """[images + 1] int64."""
    relations: np.ndarray
    """[relations, 3] int32: subject and object, counted within the image, then the predicate, from 1."""
    val_from_train: bool = False
    """Whether the validation split was cut from the source's training split."""

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, image: int | np.integer) -> Scene:
        boxes = slice(*self.box_offsets[image : image + 2])
        relations = self.relations[slice(*self.relation_offsets[image : image + 2])]
        return Scene(self.names[image].decode(), self.sizes[image], self.boxes[boxes], self.labels[boxes], relations)

    def images(self, split: Split) -> np.ndarray:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def triples(self, images: np.ndarray) -> np.ndarray:
        """[relations, 3]: the subject's class, the object's class and the predicate of these images' relations."""
        rows, counts = ragged.rows_of(self.relation_offsets, images)
        relations = self.relations[rows]
        ends = relations[:, :2] + np.repeat(self.box_offsets[images], counts)[:, None]
        return np.column_stack([self.labels[ends], relations[:, 2]]).astype(np.int64)

    def take(self, images: np.ndarray) -> "Scenes":
        """The chosen images, in memory."""
        boxes, box_counts = ragged.rows_of(self.box_offsets, images)
        relations, relation_counts = ragged.rows_of(self.relation_offsets, images)
        return Scenes(
            self.vocabulary,
            self.names[images],
            self.splits[images],
            self.sizes[images],
            ragged.offsets(box_counts),
            self.boxes[boxes],
            self.labels[boxes],
            ragged.offsets(relation_counts),
            self.relations[relations],
            self.val_from_train,
        )

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.type is np.ndarray}

    @cached_property
    def digest(self) -> str:
        return digest(self.vocabulary.to_json(), self.val_from_train, *self.arrays.values())

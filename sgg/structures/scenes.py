"""Annotated scenes as flat arrays, and the vocabulary that numbers their labels."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, get_args

import numpy as np

from sgg.errors import MAX_BOXES, MAX_CLASSES, MAX_PIXELS, MAX_PREDICATES, UserError
from sgg.files.fingerprints import digest
from sgg.structures import ragged

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
BACKGROUND = "__background__"
_PIECE = 8192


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
    """[images] UTF-8 bytes: each image's path under the images' folder."""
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

    @classmethod
    def of_one(cls, vocabulary: Vocabulary, size: tuple[int, int], boxes: np.ndarray, labels: np.ndarray) -> "Scenes":
        """A nameless image with no relations."""
        image = np.array([b""]), np.zeros(1, np.int8), np.array([size], np.int32), ragged.offsets([len(boxes)])
        return cls(vocabulary, *image, boxes, labels, ragged.offsets([0]), np.empty((0, 3), np.int32))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, image: int | np.integer) -> Scene:
        boxes = slice(*self.box_offsets[image : image + 2])
        relations = self.relations[slice(*self.relation_offsets[image : image + 2])]
        return Scene(self.names[image].decode(), self.sizes[image], self.boxes[boxes], self.labels[boxes], relations)

    @property
    def box_counts(self) -> np.ndarray:
        """[images]."""
        return np.diff(self.box_offsets)

    @property
    def relation_counts(self) -> np.ndarray:
        """[images]."""
        return np.diff(self.relation_offsets)

    @property
    def box_images(self) -> np.ndarray:
        """[boxes]: each one's image."""
        return ragged.owners(self.box_counts)

    @property
    def relation_images(self) -> np.ndarray:
        """[relations]: each one's image."""
        return ragged.owners(self.relation_counts)

    @property
    def relation_pairs(self) -> np.ndarray:
        """[relations, 2]: the rows of `boxes` that each joins."""
        return self.relations[:, :2] + self.box_offsets[self.relation_images, None]

    @property
    def triples(self) -> np.ndarray:
        """[relations, 3]: the subject's class, the object's class and the predicate."""
        return np.column_stack([self.labels[self.relation_pairs], self.relations[:, 2]]).astype(np.int64)

    def images(self, split: Split) -> np.ndarray:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def related_images(self, split: Split) -> np.ndarray:
        """Those with a relation."""
        return np.flatnonzero((self.splits == SPLITS.index(split)) & (self.relation_counts > 0))

    def predicate_counts(self, images: np.ndarray | None = None) -> np.ndarray:
        """[predicates]: the relations of these images, or of all."""
        counts = np.zeros(len(self.vocabulary.predicates), np.int64)
        for _, piece in self.pieces(images):
            counts += np.bincount(piece.relations[:, 2], minlength=len(counts))
        return counts

    def pieces(self, images: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, "Scenes"]]:
        """These images or all, a few thousand at a time, so that a pass over them takes flat memory."""
        images = np.arange(len(self)) if images is None else images
        for start in range(0, len(images), _PIECE):
            yield (own := images[start : start + _PIECE]), self.take(own)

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

    def with_relations(self, images: np.ndarray, relations: np.ndarray, origin: str) -> "Scenes":
        """With only these [relations, 4]: a place in `images`, subject, object and predicate. `origin` gave them."""
        rows = np.asarray(relations)
        if rows.ndim != 2 or rows.shape[1] != 4 or rows.dtype.kind not in "iu":
            raise UserError(f"{origin} must give integers of the shape [relations, 4], not {rows.dtype} {rows.shape}")
        owners = images.take(rows[:, 0], mode="clip")
        wrong = (rows < [0, 0, 0, 1]).any(1) | (rows[:, 0] >= len(images)) | (rows[:, 1] == rows[:, 2])
        wrong |= (rows[:, 1:3].max(1) >= self.box_counts[owners]) | (rows[:, 3] >= len(self.vocabulary.predicates))
        if wrong.any():
            raise UserError(f"{origin} gave {rows[wrong][0]}, which is no image, two of its objects and a predicate")
        offsets, order = ragged.offsets(np.bincount(owners, minlength=len(self))), np.argsort(owners, kind="stable")
        return replace(self, relation_offsets=offsets, relations=rows[order, 1:].astype(np.int32))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.type is np.ndarray}

    @cached_property
    def digest(self) -> str:
        return digest(self.vocabulary.to_json(), self.val_from_train, *self.arrays.values())


def check_limits(scenes: Scenes, source: object) -> None:
    for what, amounts, limit, fix in (
        ("boxes", scenes.box_counts, MAX_BOXES, f"data.max_boxes={MAX_BOXES} prepares the data without such images"),
        ("pixels", scenes.sizes.prod(axis=1, dtype=np.int64), MAX_PIXELS, "scale it down, or cut it into tiles"),
    ):
        if amounts.max(initial=0) > limit:
            name = scenes.names[amounts.argmax()].decode()
            raise UserError(f"{source}: {name} has {amounts.max():,} {what}, above the limit of {limit:,}; {fix}")
    for what, names, limit in (
        ("classes", scenes.vocabulary.classes, MAX_CLASSES),
        ("predicates", scenes.vocabulary.predicates, MAX_PREDICATES),
    ):
        if len(names) - 1 > limit:
            raise UserError(
                f"{source} has {len(names) - 1:,} {what}, above the limit of {limit:,}; set data.top_{what}"
            )

"""What `sgg stats` knows about the training split, and its one file."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from sgg.cache.features import FeatureShape
from sgg.cache.index import Index
from sgg.datasets.prepared import Prepared
from sgg.errors import UserError, check_format
from sgg.files.atomic import replacing, surviving
from sgg.files.fingerprints import checked_arrays, digest
from sgg.structures.scenes import Vocabulary
from sgg.workspace import Workspace

FORMAT = 2
FILE = "priors.npz"


def normalised(counts: np.ndarray) -> np.ndarray:
    """Rows that sum to 1; an empty row stays zero."""
    total = counts.sum(-1, keepdims=True)
    return np.divide(counts, total, out=np.zeros(counts.shape), where=total > 0)


@dataclass(frozen=True)
class Priors:
    vocabulary: Vocabulary
    inputs: dict[str, Any]
    """The digests and settings that these were computed from."""
    class_counts: np.ndarray
    """[classes] boxes."""
    triples: np.ndarray
    """[triples, 3], sorted: subject class, object class, predicate. Predicate 0 counts overlapping pairs of boxes."""
    triple_counts: np.ndarray
    subject_counts: np.ndarray
    """[classes, predicates]: relations by their subject's class, one for each related pair."""
    object_counts: np.ndarray
    label_vectors: np.ndarray
    """[classes, dimensions] float32."""
    sample: np.ndarray
    """[pairs, 4]: image, subject, object and predicate of the class-balanced sample that K-means clustered."""
    clusters: np.ndarray
    """[pairs]: the predicate whose codeword each of those pairs belongs to."""
    predicate_vectors: np.ndarray | None = None
    """[predicates, dimensions] float32; None in priors of format version 1."""
    sampled_counts: np.ndarray | None = None
    """[predicates]: in the priors of a run that resamples, the relations that it sees, in expectation."""
    class_map: np.ndarray | None = None
    """[the detector's logits]: the class that each stands for, or 0. None without names for them."""

    def detector_classes(self, shape: FeatureShape) -> np.ndarray:
        return shape.by_name(self.vocabulary) if self.class_map is None else self.class_map

    @cached_property
    def predicate_counts(self) -> np.ndarray:
        """[predicates] as annotated, the background first."""
        return np.bincount(self.triples[:, 2], self.triple_counts, len(self.vocabulary.predicates)).astype(np.int64)

    @property
    def seen_triples(self) -> np.ndarray:
        return self.triples[self.triples[:, 2] > 0]

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: value for name in _ARRAYS if (value := getattr(self, name)) is not None}

    @cached_property
    def digest(self) -> str:
        return digest(self.vocabulary.to_json(), *self.arrays.values())

    def save(self, path: Path) -> None:
        about = orjson.dumps({"vocabulary": self.vocabulary.to_json(), "inputs": self.inputs})
        with replacing(path) as temporary:
            np.savez(temporary, format=FORMAT, about=about, **self.arrays)

    @classmethod
    def load(cls, path: Path, fix: str = "run `sgg stats`") -> "Priors":
        try:
            file = checked_arrays(path)
            check_format(file["format"].item(), FORMAT, path)
            about = orjson.loads(file["about"].item())
            arrays = {name: file[name] for name in _ARRAYS if name in file}
            return cls(Vocabulary.from_json(about["vocabulary"]), about["inputs"], **arrays)
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            raise UserError(f"{path} is missing or damaged; {fix}") from None


_ARRAYS = [field.name for field in fields(Priors) if field.name not in ("vocabulary", "inputs")]


def word_file_digest(workspace: Workspace) -> str | None:
    """Of a GloVe file or a text encoder's folder. None for a model on the Hub, or if the files are gone."""
    name = workspace.settings.stats.words.partition(":")[2]
    source = workspace.input(name)
    files = sorted(filter(Path.is_file, source.glob("[!.]*"))) if source.is_dir() else [source]
    return b"".join(workspace.file_digests(f"words {name}", files)).decode() or None


def inputs_of(workspace: Workspace, prepared: Prepared, index: Index | None) -> dict[str, Any]:
    settings, names = workspace.settings.stats, workspace.settings.extract.classes
    values = settings.model_dump(exclude=set() if settings.class_map else {"class_map"})
    return {
        "annotations": prepared.digest,
        "features": index and index.digest,
        "stats settings": digest(values | ({"extract.classes": names} if names else {})),
        "word vectors": word_file_digest(workspace),
    }


def load_priors(workspace: Workspace, prepared: Prepared, index: Index | None) -> Priors:
    """The workspace's priors, refused if they were computed from anything else than what is there now."""
    fix = f"run `{workspace.command('stats', 'data.', 'extract.', 'stats.')}`"
    priors = Priors.load(surviving(workspace.folder / "priors") / FILE, fix)
    current = inputs_of(workspace, prepared, index)
    if current["word vectors"] is None:  # the priors hold all that training needs of a deleted file
        del current["word vectors"]
    for name, value in current.items():
        if priors.inputs[name] != value:
            raise UserError(f"priors/ was computed from other {name}; {fix}")
    return priors

"""The rank at which each annotated triple was first hit, and every metric that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, harmonic_mean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import orjson

from sgg.errors import UserError, check_format
from sgg.evaluation.keys import GROUPS, WEIGHTED, Recall, metric_names, predicate_groups, recall_metrics
from sgg.files.atomic import replacing
from sgg.files.fingerprints import checked_arrays, digest
from sgg.settings.sections import Protocol
from sgg.structures.scenes import Split
from sgg.structures.task import Task

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
METRICS_VERSION = 2
"""Raised whenever the same predictions get other metrics, so that studies score their finished cells again."""


class Tally(NamedTuple):
    """One recall, with a row for each image and class. A class is a predicate, or 0 where they are not told apart."""

    images: np.ndarray
    classes: np.ndarray
    recalls: np.ndarray
    shares: np.ndarray
    """The row's weight in its class; a class's shares add up to 1."""

    def by_class(self, classes: int = 0) -> np.ndarray:
        return np.bincount(self.classes, self.shares * self.recalls, classes)

    @property
    def class_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.classes)))

    @property
    def value(self) -> float | None:
        """The mean over classes, in percent."""
        return 100 * float(self.by_class().sum()) / self.class_count if len(self.images) else None


@dataclass(frozen=True, eq=False)
class Results:
    """One model on one split."""

    split: Split
    task: Task
    protocol: Protocol
    ks: list[int]
    top_n: list[int]
    truth_digest: str
    """Of the split's annotations. Results can be compared image by image only where it is equal."""
    zero_shot_source: str
    object_metric: float | None
    """Object accuracy in SGCls, mAP@50 in SGDet."""
    predicate_names: list[str]
    train_counts: np.ndarray
    """[predicates]."""
    groups: np.ndarray
    """[predicates]: positions in `GROUPS`."""
    images: np.ndarray
    """[triples]: each annotated triple's image, counted within the split."""
    predicates: np.ndarray
    """[triples]."""
    zero_shot: np.ndarray
    """[triples] bool."""
    rankings: list[str]
    ranks: np.ndarray
    """[rankings, triples]: the rank of the first hit, from 0; the largest K for a miss."""
    weights: str | None = None
    """The digest of the weights that were scored, where they are a run's."""
    precisions: np.ndarray | None = None
    """[2, predicates]: under Open Images' protocol, the average precision of relations and of phrases."""

    @cached_property
    def support(self) -> np.ndarray:
        """[predicates]: the annotated triples."""
        return np.bincount(self.predicates, minlength=len(self.predicate_names))

    @cached_property
    def recalls(self) -> dict[str, tuple[Recall, ...]]:
        return recall_metrics(self.task, self.protocol, self.ks, self.top_n)

    def hits(self, k: int) -> np.ndarray:
        """[triples] bool, under the graph constraint."""
        return self.ranks[self.rankings.index("constrained")] < k

    def tally(self, recall: Recall) -> Tally:
        if recall.among in GROUPS:
            counted = self.groups[self.predicates] == GROUPS.index(recall.among)
        else:
            counted = self.zero_shot if recall.among == "zero-shot" else np.ones(len(self.images), bool)
        hits = self.ranks[self.rankings.index(recall.ranking), counted] < recall.k
        width = len(self.predicate_names)
        cells = self.images[counted].astype(np.int64) * width + recall.by_predicate * self.predicates[counted]
        cells, rows, counts = np.unique(cells, return_inverse=True, return_counts=True)
        images, classes = np.divmod(cells, width)
        weights = counts if recall.pooled else np.ones(len(cells))
        return Tally(
            images, classes, np.bincount(rows, hits) / counts, weights / np.bincount(classes, weights)[classes]
        )

    def metric(self, key: str) -> float | None:
        """In percent; None where there is nothing to measure."""
        if key == self.task.object_metric:
            return self.object_metric
        if key in WEIGHTED:
            return self._weighted()[WEIGHTED.index(key)] if self.support.any() else None
        values = [value for recall in self.recalls[key] if (value := self.tally(recall).value) is not None]
        return float(harmonic_mean(values)) if values else None

    def _weighted(self) -> tuple[float, float, float]:
        assert self.precisions is not None
        relations, phrases = (100 * self.precisions @ self.support / self.support.sum()).tolist()
        recall = self.tally(Recall(50, self.protocol, pooled=True)).value or 0.0
        return relations, phrases, 0.2 * recall + 0.4 * relations + 0.4 * phrases

    def metrics(self) -> dict[str, float | None]:
        """Flat keys: every metric, then four counts."""
        return {key: self.metric(key) for key in metric_names(self.task, self.protocol, self.ks, self.top_n)} | {
            "images": len(np.unique(self.images)),
            "triples": len(self.images),
            "zero_shot_triples": int(self.zero_shot.sum()),
            "predicates_averaged": len(np.unique(self.predicates)),
        }

    def by_predicate(self) -> "pd.DataFrame":
        """A row for each predicate, the most frequent in training first. Without support, its recalls are missing."""
        import pandas as pd

        support = self.support
        columns: dict[str, Any] = {
            "predicate": self.predicate_names,
            "support": support,
            "train_count": self.train_counts,
            "group": np.array(GROUPS)[self.groups],
        }
        for k in self.ks:
            for prefix in ("", "ng"):
                recalls = self.tally(self.recalls[f"{prefix}mR@{k}"][0]).by_class(len(support))
                columns[f"{prefix}R@{k}"] = np.where(support, 100 * recalls, np.nan)
        if self.precisions is not None:
            columns["AP_rel"], columns["AP_phr"] = np.where(support, 100 * self.precisions, np.nan)
        table = pd.DataFrame(columns).iloc[1:]
        return table.sort_values(["train_count", "predicate"], ascending=[False, True], ignore_index=True)

    @classmethod
    def pooled(cls, folds: Sequence["Results"]) -> "Results":
        """Of one method on splits that share no image, as if they were one."""
        if len(folds) == 1:
            return folds[0]
        starts = np.cumsum([0, *(own.images.max(initial=-1) + 1 for own in folds)])
        counts = np.rint(np.mean([own.train_counts for own in folds], axis=0)).astype(np.int64)
        objects = [own.object_metric for own in folds if own.object_metric is not None]
        precisions = [own.precisions * own.support for own in folds if own.precisions is not None]
        return replace(
            folds[0],
            precisions=sum(precisions) / np.sum([own.support for own in folds], 0).clip(min=1) if precisions else None,
            truth_digest=digest([own.truth_digest for own in folds]),
            object_metric=fmean(objects) if objects else None,
            train_counts=counts,
            groups=predicate_groups(tuple(folds[0].predicate_names), counts),
            images=np.concatenate([own.images + start for own, start in zip(folds, starts, strict=False)]),
            predicates=np.concatenate([own.predicates for own in folds]),
            zero_shot=np.concatenate([own.zero_shot for own in folds]),
            ranks=np.concatenate([own.ranks for own in folds], axis=1),
            weights=None,
        )

    def save(self, path: Path) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        header = {name: value for name, value in values.items() if name not in arrays} | {"format": FORMAT}
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, header=np.frombuffer(orjson.dumps(header), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Results":
        try:
            arrays: dict[str, Any] = checked_arrays(path)
            header = orjson.loads(arrays.pop("header").tobytes())
            check_format(header.pop("format"), FORMAT, path)
            return cls(**header | {"task": Task(header["task"])}, **arrays)
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{path} is missing, damaged or no results file; run `sgg eval` again") from None

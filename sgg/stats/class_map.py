"""Which of the dataset's classes each class of the detector stands for."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sgg.cache.features import FeatureShape
from sgg.errors import UserError, suggestion
from sgg.structures.scenes import Vocabulary, normal_name

_SAME_MEANING = 0.65
"""The cosine from which two names count as one. The default encoder has 0.68 for table and dining table."""


def match_classes(
    shape: FeatureShape, vocabulary: Vocabulary, similarity: np.ndarray | None, given: Mapping[str, str | None]
) -> np.ndarray:
    """[the detector's logits]: our class, or 0. `similarity` is [the detector's logits, classes] cosines."""
    class_of = shape.by_name(vocabulary)
    names = [normal_name(name) for name in shape.classes or ()]
    if similarity is not None:
        free = np.where(np.isin(np.arange(len(vocabulary.classes)), [0, *class_of]), -1, similarity)
        by_meaning = np.where(free.max(1) >= _SAME_MEANING, free.argmax(1), 0)
        class_of[1:] = np.where(class_of > 0, class_of, by_meaning)[1:]
    for theirs, ours in given.items():
        if normal_name(theirs) not in names[1:]:
            hint = suggestion(normal_name(theirs), names[1:])
            raise UserError(f"stats.class_map: the detector has no class {theirs!r}; {hint:.200}")
        if ours is not None and normal_name(ours) not in vocabulary.class_ids:
            hint = suggestion(normal_name(ours), vocabulary.class_ids)
            raise UserError(f"stats.class_map: the dataset has no class {ours!r}; {hint:.200}")
        class_of[np.equal(names, normal_name(theirs))] = 0 if ours is None else vocabulary.class_ids[normal_name(ours)]
    return class_of


def class_table(class_of: np.ndarray, names: tuple[str, ...], vocabulary: Vocabulary) -> pd.DataFrame:
    """A row for each of the detector's classes; one that stands for none of ours has an empty cell."""
    ours = [vocabulary.classes[label] if label else "" for label in class_of[1:]]
    return pd.DataFrame({"detector": names[1:], "dataset": ours})

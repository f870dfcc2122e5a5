"""Cross-validation: the training and validation images, split anew for each fold."""

from dataclasses import replace

import numpy as np
import xxhash
from pydantic import BaseModel, ConfigDict

from sgg.datasets.prepared import Prepared
from sgg.datasets.splits import TEST, TRAIN, UNSPLIT, VAL
from sgg.files.fingerprints import digest

_SELECTION_STRIDE = 10


class Fold(BaseModel):
    """Its own images are the validation split. The test split takes no part."""

    model_config = ConfigDict(frozen=True)

    number: int
    count: int
    selects: bool
    """Whether a tenth of the other images is set aside, in the test split's place, to pick the checkpoint."""

    def __str__(self) -> str:
        return f"fold {self.number + 1} of {self.count}"

    def apply(self, prepared: Prepared) -> Prepared:
        scenes = prepared.scenes
        pool = np.flatnonzero(scenes.splits != TEST)
        # By name, so that an image that is listed twice lies in one fold.
        lots = np.fromiter((xxhash.xxh3_64_intdigest(name, seed=1) for name in scenes.names[pool].tolist()), np.uint64)
        turn, fold = np.divmod(np.unique(lots, return_inverse=True)[1], self.count)
        splits = np.full(len(scenes), UNSPLIT, np.int8)
        splits[pool] = np.select(
            [fold == self.number, self.selects & (turn % _SELECTION_STRIDE == 1)], [VAL, TEST], TRAIN
        )
        return replace(
            prepared, scenes=replace(scenes, splits=splits), digest=digest(prepared.digest, self.model_dump())
        )

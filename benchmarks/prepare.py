"""`sgg prepare` on a generated VG150 of full size, without photos."""

import time
from pathlib import Path

import h5py
import numpy as np

from sgg.datasets.prepare import prepare
from sgg.files.atomic import write_json
from sgg.structures import ragged
from sgg.workspace import PARAMS, Workspace

IMAGES, RELATED_IMAGES, BOXES, RELATIONS = 108_073, 89_169, 1_145_398, 622_705


def _generate(folder: Path) -> None:
    """The real file's shapes and types, with random contents."""
    rng = np.random.default_rng(0)
    box_counts = 2 + rng.multinomial(BOXES - 2 * IMAGES, np.full(IMAGES, 1 / IMAGES))
    relation_counts = np.zeros(IMAGES, np.int64)
    extra = rng.multinomial(RELATIONS - RELATED_IMAGES, np.full(RELATED_IMAGES, 1 / RELATED_IMAGES))
    relation_counts[rng.choice(IMAGES, RELATED_IMAGES, replace=False)] = 1 + extra
    owners = ragged.owners(relation_counts)
    subjects = rng.integers(box_counts[owners])
    objects = (subjects + rng.integers(1, box_counts[owners])) % box_counts[owners]
    ends = np.column_stack([subjects, objects]) + ragged.offsets(box_counts)[owners, None]

    folder.mkdir(parents=True)
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file["split"] = np.where(np.arange(IMAGES) < int(0.7 * IMAGES), 0, 2).astype(np.int32)
        for name, counts in ("box", box_counts), ("rel", relation_counts):
            offsets = ragged.offsets(counts)
            file[f"img_to_first_{name}"] = np.where(counts > 0, offsets[:-1], -1).astype(np.int32)
            file[f"img_to_last_{name}"] = np.where(counts > 0, offsets[1:] - 1, -1).astype(np.int32)
        file["labels"] = rng.integers(1, 151, (BOXES, 1))
        file["boxes_1024"] = rng.integers([150, 150, 20, 20], [870, 620, 300, 300], (BOXES, 4), np.int32)
        file["predicates"] = rng.integers(1, 51, (RELATIONS, 1))
        file["relationships"] = ends.astype(np.int32)
    classes, predicates = {f"class{n}": n for n in range(1, 151)}, {f"predicate{n}": n for n in range(1, 51)}
    write_json(folder / "VG-SGG-dicts.json", {"label_to_idx": classes, "predicate_to_idx": predicates})
    # The real list has four corrupt images more, whose ids are all below 5,000.
    images = [{"image_id": number, "width": 500, "height": 375} for number in range(1, IMAGES + 5)]
    write_json(folder / "image_data.json", images)


def run(scratch: Path) -> dict[str, float]:
    _generate(scratch / "vg150")
    (scratch / PARAMS).write_text("data: {format: vg150, source: vg150}\n")
    workspace = Workspace.open(scratch)
    figures = {}
    for name in "prepare_vg150_seconds", "prepare_vg150_unchanged_seconds":
        start = time.perf_counter()
        prepare(workspace)
        figures[name] = time.perf_counter() - start
    return figures

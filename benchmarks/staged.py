"""Generated scenes as a user would have them: a scenes file, with photos or with ready feature maps."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.generated import SIZE, write_maps
from benchmarks.x101 import picture
from sgg.structures.records import to_record, write_records
from sgg.structures.scenes import SPLITS, Scenes

_LINKS = 10_000


def write_dataset(folder: Path, scenes: Scenes, maps: np.ndarray | None = None) -> dict[str, Any]:
    """The settings that read it. Its photos are hard links to a few JPEGs; with `maps` it has none."""
    folder.mkdir(parents=True)
    records = (to_record(scenes[i], scenes.vocabulary, SPLITS[scenes.splits[i]]) for i in range(len(scenes)))
    write_records(folder / "scenes.jsonl", records)
    settings = {"data.format": "scenes", "data.source": str(folder / "scenes.jsonl")}
    if maps is not None:
        write_maps(folder, scenes, maps)
        return settings | {"extract.backbone": f"maps:{folder / 'maps'}"}
    for image, name in enumerate(scenes.names.tolist()):
        if image % _LINKS == 0:
            picture(SIZE, image).save(original := folder / name.decode(), quality=90)
        else:
            os.link(original, folder / name.decode())
    return settings

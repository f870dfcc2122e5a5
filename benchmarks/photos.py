"""Workspaces on 750 real photos of VRD, from the folder in SGG_TEST_DATA."""

import os
from pathlib import Path
from typing import Any

import sgg

SCENES = Path(os.environ.get("SGG_TEST_DATA", Path(__file__).parents[2] / "shared/data")) / "vrd-photos/scenes.jsonl"
SETTINGS = {"data.format": "scenes", "data.source": str(SCENES.resolve()), "data.test_fraction": 0}


def with_priors(workspace: "sgg.Workspace") -> "sgg.Workspace":
    for stage in (sgg.prepare, sgg.extract, sgg.compute_stats):
        stage(workspace)
    return workspace


def photo_workspace(folder: Path, settings: dict[str, Any] | None = None) -> "sgg.Workspace":
    return with_priors(sgg.init(folder, overrides=SETTINGS | (settings or {})))


def write_scenes(path: Path, lines: list[str]) -> dict[str, Any]:
    """Some lines of the scenes file, and the settings that read them."""
    path.write_text("\n".join(lines))
    return SETTINGS | {"data.source": str(path), "data.images": str(SCENES.resolve().parent)}

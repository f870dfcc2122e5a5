"""Whether the tuning costs accuracy on real photos: models as shipped, against the same with every shortcut off."""

from pathlib import Path

import yaml

import sgg
from benchmarks.photos import photo_workspace
from benchmarks.timing import Figures

HEADS = ("mlp",)
PLAIN = {
    "extract.precision": "float32",
    "extract.dtype": "float16",
    "train.precision": "float32",
    "train.background": 1,
    "fast_paths": False,
}


def run(scratch: Path) -> Figures:
    workspace = photo_workspace(scratch / "photos")
    sgg.extract(workspace.override(PLAIN))
    variants = [{"name": "plain", "set": PLAIN}, {"name": "shipped"}]
    (study := scratch / "accuracy.yaml").write_text(yaml.safe_dump({"variants": variants}))
    table = sgg.ablate(workspace, study, {"train.head": list(HEADS)}, seeds=2, folds=5).table.set_index("row")
    for (row, column), value in table.filter(regex="R@50").select_dtypes("number").stack().dropna().items():
        yield f"{row}: {column}", value

"""The demo as an instrument, and through all three tasks with a fitted detector. All of it is generated data."""

import json
from pathlib import Path

import numpy as np

import sgg
from benchmarks.timing import Figures, timed
from sgg.datasets.demo.scenes import FAMILIES
from sgg.evaluation.results import Results


def _accuracy(results: Results, family: str) -> tuple[float, float]:
    """On annotated pairs: the model's, and that of always guessing the family's most frequent predicate."""
    numbers = [results.predicate_names.index(name) for name in FAMILIES[family]]
    own = np.isin(results.predicates, numbers)
    hits = results.ranks[results.rankings.index("annotated"), own] < max(results.ks)
    return 100 * hits.mean(), 100 * (results.predicates[own] == numbers[0]).mean()


def run(scratch: Path) -> Figures:
    workspace = sgg.init(scratch / "demo")
    for name, own in (("features", workspace), ("no photos", workspace.override({"extract.backbone": None}))):
        for stage in (sgg.prepare, sgg.extract, sgg.compute_stats, sgg.train):
            stage(own)
        results = sgg.evaluate(own).results
        for family in FAMILIES:
            accuracy, majority = _accuracy(results, family)
            yield f"{family}, {name}: accuracy (majority guess {majority:.1f})", accuracy

    folder = sgg.init(scratch / "detect", ["demo-detect"]).folder
    yield "demo-detect, dvc repro: seconds", timed(folder, "dvc repro").seconds
    for run_name in ("main", "sgcls", "sgdet"):
        metrics = json.loads((folder / "runs" / run_name / "metrics" / "val.json").read_text())
        for key in metrics.keys() & {"R@50", "mR@50", "mAP@50", "object_accuracy"}:
            yield f"  {run_name}: {key}", metrics[key]

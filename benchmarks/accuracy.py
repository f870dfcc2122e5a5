"""Whether the tuning costs accuracy: each head on the demo as shipped, against the same with every shortcut off."""

from pathlib import Path
from statistics import mean, stdev

import sgg
from benchmarks.full_size import HEADS
from benchmarks.timing import Figures
from sgg.evaluation.results import Results
from sgg.studies.intervals import compare

SEEDS = range(3)
PLAIN_SETTINGS = {
    "extract.precision": "float32",
    "extract.dtype": "float16",
    "train.precision": "float32",
    "fast_paths": False,
}


def _results(workspace: sgg.Workspace) -> dict[str, list[Results]]:
    for stage in (sgg.prepare, sgg.extract, sgg.compute_stats):
        stage(workspace)
    results: dict[str, list[Results]] = {head: [] for head in HEADS}
    for head in HEADS:
        for seed in SEEDS:
            sgg.train(workspace.override({"train.head": head, "train.seed": seed}))
            results[head].append(sgg.evaluate(workspace).results)
    return results


def run(scratch: Path) -> Figures:
    workspace = sgg.init(scratch / "demo")
    tuned = _results(workspace)
    plain = _results(workspace.override(PLAIN_SETTINGS))
    for head in HEADS:
        for metric in ("R@50", "mR@50"):
            for name, runs in (("plain", plain[head]), ("tuned", tuned[head])):
                values = [results.metrics()[metric] for results in runs]
                yield f"{head}, {name}: {metric}", mean(values)
                yield "  standard deviation", stdev(values)
            difference = compare(tuned[head], plain[head], metric)
            yield "  tuned minus plain", difference.mean
            yield "  half its 95% interval", difference.high - difference.mean

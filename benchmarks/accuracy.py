"""Whether the tuning costs accuracy: each head on the demo as shipped, against the same with every shortcut off."""

import math
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, stdev
from unittest.mock import patch

from torch import nn

import sgg
from benchmarks.full_size import HEADS
from benchmarks.timing import Figures
from sgg.evaluation.results import Results
from sgg.studies.intervals import compare
from sgg.trainer.data.batch import PaddedShape
from sgg.trainer.layers import attention
from sgg.trainer.layers import linear as onednn_linear
from sgg.trainer.layers import recurrence as recurrent
from sgg.trainer.layers.dropout import Dropout

SEEDS = range(3)
PLAIN_SETTINGS = {"extract.precision": "float32", "extract.dtype": "float16", "train.precision": "float32"}
PLAIN_CODE = (
    (attention, "_MOST_PACKED", 0),
    (recurrent, "packed_states", recurrent.slotted_states),
    (onednn_linear, "_LARGE_LAYER", math.inf),
    (Dropout, "forward", nn.Dropout.forward),
    (PaddedShape, "for_cpu", lambda room: room),
)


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
    with ExitStack() as stack:
        for replacement in PLAIN_CODE:
            stack.enter_context(patch.object(*replacement))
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

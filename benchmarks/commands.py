"""Every command on the demo, and what a study costs beyond its cells."""

import time
from pathlib import Path

import pandas as pd

import sgg
from benchmarks.timing import Figures, timed

GRID = {"train.head": ["transformer", "motifs", "imp", "product"]}


def run(scratch: Path) -> Figures:
    folder = scratch / "demo"
    whole = sgg.init(scratch / "whole").folder
    yield (
        "make demo after the install: seconds",
        sum(timed(whole, own).seconds for own in ("dvc repro", "sgg ablate demo")),
    )
    yield "sgg --help: seconds", min(timed(scratch, "sgg --help").seconds for _ in range(5))
    yield "sgg init: seconds", timed(scratch, "sgg init demo").seconds
    scenes = folder / "few.jsonl"
    for command in (
        *(f"sgg {stage}" for stage in ("prepare", "extract", "stats", "train", "eval")),
        "sgg eval --predictions predictions.jsonl",
        "sgg score data/scenes.jsonl predictions.jsonl --task predcls",
        "sgg inspect",
        "sgg ablate demo",
    ):
        yield f"{command}: seconds", timed(folder, command).seconds
    timed(folder, "dvc repro")
    yield "dvc repro, nothing to do: seconds", timed(folder, "dvc repro").seconds

    scenes.write_text("".join((folder / "data" / "scenes.jsonl").read_text().splitlines(keepends=True)[:20]))
    [photos] = (folder / "data" / "demo").iterdir()
    yield (
        "sgg predict, 20 pictures: seconds",
        timed(folder, f"sgg predict runs/main {scenes} --images {photos} --out out").seconds,
    )

    workspace, alone = sgg.Workspace.open(folder), 0.0
    for head in GRID["train.head"]:
        for seed in (10, 11):
            start = time.perf_counter()
            sgg.train(workspace.override({"train.head": head, "train.seed": seed}))
            sgg.evaluate(workspace)
            alone += time.perf_counter() - start
    yield "8 cells, trained and evaluated in one warm Python process: seconds", alone
    (folder / "eight.yaml").write_text(f"grid: {GRID}\nseeds: [10, 11]")
    yield (
        "  sgg ablate, start-up and report included, over that",
        timed(folder, "sgg ablate eight.yaml").seconds / alone,
    )
    assert pd.read_csv(folder / "reports" / "eight" / "results.csv")["seeds"].sum() == 8

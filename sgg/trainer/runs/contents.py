"""What sgg writes for runs, analyses and studies, and how each is told from a user's file of the same name."""

from pathlib import Path

from sgg.files.atomic import surviving
from sgg.files.ownership import begins_with
from sgg.stats.priors import FILE as PRIORS
from sgg.structures.scenes import SPLITS

CELLS = "cells"
"""The folder under `runs/` for the runs of studies."""
CHECKPOINTS = ".checkpoints"
"""And that for runs that are not finished."""
REMEMBERED, PLANNED = "study.yaml", "cells.json"
"""In a study's folder: the study as it last ran, and the cells and indexes of its plan."""

WEIGHTS, STATISTICS = "weights.safetensors", "statistics.npz"
CURVES_HEADER = "epoch,step,seconds"
TRAINED_FILES = (
    *(f"model/{name}" for name in ("run.json", "vocabulary.json", PRIORS, WEIGHTS, STATISTICS, "code/*")),
    "curves.csv",
    "losses.csv",
)
_RUN_FILES = (
    *TRAINED_FILES,
    *(f"metrics/{split}{more}.{kind}" for split in SPLITS for more in ("", "-*") for kind in ("json", "csv", "npz")),
    *(f"drawings/{split}*/[0-9]*-*.png" for split in SPLITS),
)

ANALYSIS = "analysis"
ANALYSIS_FILES = (
    "index.html",
    *(f"{stem}.csv" for stem in ("causes", "other_causes", "differences", "confusions", "images", "triples")),
    *(name for stem in ("breakdown", "predicates", "calibration") for name in (f"{stem}.csv", f"figures/{stem}.pdf")),
    "figures/confusion.pdf",
)


def is_finished(folder: Path) -> bool:
    return (surviving(folder) / "model" / "run.json").exists()


def holds_a_run(folder: Path) -> bool:
    """A damaged one too."""
    return is_finished(folder) or begins_with(folder / "curves.csv", CURVES_HEADER)


def holds_an_analysis(folder: Path) -> bool:
    return begins_with(folder / "causes.csv", "outcome,triples,")


def is_plan(path: Path) -> bool:
    return begins_with(path, '{\n  "cells": [')


def is_cell_table(path: Path) -> bool:
    return begins_with(path, "row,seed,tau,run,")


def run_files(folder: Path) -> list[str]:
    """Patterns for what sgg wrote in a run's folder. Whatever else lies there is the user's."""
    analysis = [f"{ANALYSIS}/{name}" for name in ANALYSIS_FILES if holds_an_analysis(folder / ANALYSIS)]
    return [*(_RUN_FILES if holds_a_run(folder) else TRAINED_FILES), *analysis]

"""What sgg writes for runs, analyses and studies, and how each is told from a user's file of the same name."""

from collections.abc import Iterator
from glob import escape
from pathlib import Path

from sgg.errors import UserError
from sgg.evaluation.results import Results
from sgg.files.atomic import surviving
from sgg.files.edits import WRITTEN, edited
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
    *(f"model/{name}" for name in ("run.json", "vocabulary.json", PRIORS, WEIGHTS, STATISTICS, "code/*/*")),
    "curves.csv",
    "losses.csv",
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


def is_metrics_file(path: Path) -> bool:
    return begins_with(path, '{\n  "R@') or begins_with(path, "predicate,support,")


def evaluations(folder: Path) -> Iterator[tuple[Results, list[Path]]]:
    """Each one in a run's folder, with its files. Its per-image results vouch for the others of their name."""
    for path in (folder / "metrics").glob("[!.]*.npz"):
        try:
            results = Results.load(path)
        except UserError:
            continue
        tables = filter(is_metrics_file, (path.with_suffix(".json"), path.with_suffix(".csv")))
        yield results, [*(folder / "drawings" / path.stem).glob("[0-9]*-*.png"), *tables, path]


def run_files(folder: Path) -> list[str]:
    """Patterns for what sgg wrote in a run's folder. Whatever else lies there is the user's."""
    restored = (folder / "metrics" / f"{split}.{kind}" for split in SPLITS for kind in ("json", "csv"))  # by DVC
    paths = [*filter(is_metrics_file, restored), *(path for _, own in evaluations(folder) for path in own)]
    if holds_an_analysis(analysis := folder / ANALYSIS):
        paths += (analysis / name for name in {WRITTEN, *ANALYSIS_FILES} - set(edited(analysis, ANALYSIS_FILES)))
    return [*TRAINED_FILES, *(escape(path.relative_to(folder).as_posix()) for path in paths)]

"""`sgg analyze`: one pass over a split, and from it one page and its tables."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgg.analysis import charts, tables
from sgg.analysis.diagnosis import Diagnosis
from sgg.errors import UserError
from sgg.evaluation.results import Results
from sgg.files.atomic import publishing
from sgg.files.edits import keeping_edits
from sgg.files.ownership import claim_folder
from sgg.files.tables import write_csv
from sgg.reports.page import Picture, chart, chart_style, drawing, render
from sgg.runtime.devices import say_device
from sgg.structures.scenes import Split
from sgg.trainer.engine.examples import LEGIBLE, draw_examples, example_images, most_different
from sgg.trainer.engine.restore import LoadedRun
from sgg.trainer.evaluate import open_run
from sgg.trainer.runs.contents import ANALYSIS, ANALYSIS_FILES, holds_an_analysis
from sgg.trainer.runs.folder import MAIN
from sgg.workspace import Workspace


@dataclass(frozen=True)
class Analysis:
    tables: dict[str, pd.DataFrame]
    """By the stem of each one's CSV file."""
    caption: str
    page: Path


class _Diagnosed(NamedTuple):
    loaded: LoadedRun
    results: Results
    triples: pd.DataFrame
    calibration: pd.DataFrame

    @classmethod
    def of(cls, loaded: LoadedRun, split: Split, k: int) -> "_Diagnosed":
        scenes, evaluator = loaded.prepared.scenes, loaded.evaluator(split, "vg", [k], only=[f"R@{k}", f"zR@{k}"])
        if not len(images := scenes.related_images(split)):
            raise UserError(f"the {split} split has no relation to analyse; choose another --split")
        diagnosis = Diagnosis(scenes, split, evaluator, k)
        for image, prediction in loaded.predict(loaded.loader.by_size(images)):
            diagnosis.add(image, prediction)
        results = evaluator.results()
        return cls(loaded, results, diagnosis.triples(results), diagnosis.calibration())

    @property
    def name(self) -> str:
        return self.loaded.run.folder.name


def analyze(
    workspace: Workspace,
    name: str = MAIN,
    against: str | None = None,
    split: Split = "val",
    k: int = 50,
    draw: int = 3,
    code: Collection[str | type] = (),
) -> Analysis:
    """`against` is a second run. So many of the worst, the best and the most different images are drawn."""
    runs = [open_run(workspace, own, code) for own in filter(None, (name, against))]
    if len({(own.spec.train.task, own.prepared.digest) for own in runs}) > 1:
        raise UserError(f"{name} and {against} differ in their task or their fold, so their misses do not compare")
    if against and runs[0].run.folder == runs[1].run.folder:
        raise UserError(f"--against names {name} itself; name another run")
    folder = runs[0].run.folder / ANALYSIS
    claim_folder(folder, ANALYSIS_FILES, holds_an_analysis, "move it")
    say_device(workspace.settings.device)
    ours, *others = (_Diagnosed.of(own, split, k) for own in runs)
    triples, run = ours.triples, ours.loaded.run
    found = {
        "causes": tables.causes(triples, ours.results, k),
        "breakdown": tables.breakdown(triples),
        "predicates": tables.predicates(triples, ours.results),
        "confusions": tables.confusions(triples),
        "calibration": ours.calibration,
        "images": tables.images(triples),
        "triples": triples,
    }
    for theirs in others:
        found["other_causes"] = tables.causes(theirs.triples, theirs.results, k)
        found["differences"] = tables.differences(triples, theirs.triples)
        found["triples"] = triples.assign(other_outcome=theirs.triples["outcome"])
    caption = ours.loaded.caption(split, "vg")
    drawings = _drawings(ours, others, found["images"], split, k, draw)
    with (
        run.writing_metrics(),
        keeping_edits(folder, lambda: ANALYSIS_FILES),
        publishing(folder, ANALYSIS_FILES) as draft,
    ):
        for stem, table in found.items():
            write_csv(table, draft / f"{stem}.csv")
        with chart_style(ours.results.predicate_names):
            figures = {
                "breakdown": charts.breakdown(found["breakdown"]),
                "predicates": charts.predicates(found["predicates"]),
                **({"confusion": charts.confusion(found["confusions"])} if len(found["confusions"]) else {}),
                "calibration": charts.calibration(ours.calibration),
            }
            pictures = {stem: [chart(figure, stem, draft)] for stem, figure in figures.items()} | drawings
        values = {
            "k": k,
            "tables": found,
            "pictures": pictures,
            "other": others and others[0].loaded.caption(split, "vg"),
        }
        page = render(
            Path(__file__).with_name("analysis.html.j2"), title=f"Analysis of {ours.name}", conditions=caption, **values
        )
        (draft / "index.html").write_text(page, encoding="utf-8")
    return Analysis(found, caption, folder / "index.html")


def _drawings(
    ours: _Diagnosed, others: list[_Diagnosed], images: pd.DataFrame, split: Split, k: int, count: int
) -> dict[str, list[Picture]]:
    prepared = ours.loaded.prepared

    def drawn(runs: list[_Diagnosed], order: np.ndarray) -> list[Picture]:
        chosen = example_images(prepared, split, count, order)
        chosen = chosen if len(chosen) else prepared.scenes.images(split)[order[:count]]  # with no file, on a blank
        found = draw_examples({own.name: own.loaded for own in runs}, chosen, k)
        return [drawing(picture, prepared.scenes[image].name) for image, picture in found]

    def ranked(recalls: pd.Series) -> np.ndarray:
        return images["place"].to_numpy()[np.lexsort((-images["triples"], recalls, images["triples"] > LEGIBLE))]

    pictures = {"worst": drawn([ours], ranked(images["recall"])), "best": drawn([ours], ranked(-images["recall"]))}
    for other in others:
        pictures["different"] = drawn([other, ours], most_different(other.results, ours.results, k))
    return pictures

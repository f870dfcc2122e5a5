"""A table's files: one self-contained page, its charts as PDF, and its numbers as CSV, Markdown and LaTeX."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from sgg.evaluation.keys import main_k
from sgg.files.atomic import replacing, write_json
from sgg.files.edits import WRITTEN, edited, keeping_edits
from sgg.files.ownership import UNFINISHED, claim, claim_folder
from sgg.files.tables import as_text, write_csv
from sgg.reports.markup import to_markdown
from sgg.reports.page import Picture, chart, chart_style, drawing, linked_figures, render
from sgg.runtime.user_code import Source, SourceRecord
from sgg.studies import charts
from sgg.studies.findings import Findings
from sgg.studies.heat_maps import heat_maps
from sgg.studies.paper_tables import intervals_table, results_table
from sgg.studies.study import describe
from sgg.trainer.engine.examples import draw_examples, example_images, most_different
from sgg.trainer.runs.contents import PLANNED, REMEMBERED, is_cell_table, is_plan

_EXAMPLES = 3
_RAREST = 10
_CODE = "code/sources.json"
_TABLES = (
    "results.csv",
    "differences.csv",
    "cells.csv",
    "predicates.csv",
    "results.md",
    "results.tex",
    "intervals.tex",
)
_FILES = ("index.html", PLANNED, "code/**/*", *_TABLES)


@dataclass(frozen=True)
class Outcome:
    table: pd.DataFrame
    """The numbers of `results.csv`."""
    differences: pd.DataFrame
    """Those of `differences.csv`."""
    display: pd.DataFrame
    """Its metrics as text."""
    caption: str
    verdict: str
    report: Path
    failures: list[str]


def _holds_a_report(folder: Path) -> bool:
    return is_cell_table(folder / "cells.csv") or is_plan(folder / PLANNED)


def claim_report(folder: Path) -> None:
    claim_folder(folder, _FILES, _holds_a_report, "move it, or choose another name")
    claim(folder / REMEMBERED, lambda path: b"\npredicate_metrics:" in path.read_bytes(), "move it")


def write_report(findings: Findings, final: bool = True) -> Outcome:
    """A report between two seeds is not `final`: it has no PDFs, and runs no model on an image."""
    folder, failures = _destination(findings), list(findings.failures)
    if folder != findings.folder:
        failures.append(f"some cells are missing, so {findings.folder} keeps its earlier, fuller table")
    with keeping_edits(folder, partial(_editable, folder)):
        _write_files(findings, folder, final)
    caption, report = findings.caption, folder / "index.html"
    return Outcome(findings.table, findings.differences, findings.narrow, caption, findings.verdict, report, failures)


def _editable(folder: Path) -> list[str]:
    return ["index.html", *_TABLES, *linked_figures(folder / "index.html")]


def _write_files(findings: Findings, folder: Path, final: bool) -> None:
    if sources := findings.workspace.sources.values():
        write_json(folder / _CODE, {source.name: source.keep(folder / "code").model_dump() for source in sources})
    tables = {"results": findings.table, "differences": findings.differences, "cells": findings.by_cell}
    if findings.by_predicate:
        tables["predicates"] = pd.concat(findings.by_predicate, names=["row"]).reset_index()
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    texts = {
        "results.md": to_markdown(findings.display, f"{findings.caption} {findings.verdict}"),
        "results.tex": results_table(findings),
        "intervals.tex": intervals_table(findings),
        "index.html": _page(findings, folder, final),
    }
    for name, text in texts.items():
        with replacing(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")


def _page(findings: Findings, folder: Path, final: bool) -> str:
    _remove(folder, linked_figures(folder / "index.html"))
    pdfs, predicates = folder if final else None, [name for own in findings.by_predicate.values() for name in own.index]
    with chart_style([*findings.models, *predicates]):
        gains = enumerate(findings.comparisons, 1)
        pictures = {
            "trade_offs": [chart(own, f"recall {task}", pdfs) for task, own in charts.trade_offs(findings)],
            "gains": [chart(charts.predicate_gains(findings, *pair), f"gain {n} {pair[0]}", pdfs) for n, pair in gains],
            "curves": [chart(own, f"curves {task}", pdfs) for task, own in charts.training_curves(findings)],
            "examples": _examples(findings) if final else [],
            "heat_maps": _heat_maps(findings, folder) if final else [],
        }
    template = Path(__file__).with_name("report.html.j2")
    heading = {"title": findings.title, "conditions": findings.conditions}
    return render(template, findings=findings, rarest=_rarest(findings), describe=describe, **heading, **pictures)


def kept_code(folder: Path, root: Path) -> list[Source]:
    """The user's classes behind the table in a report's folder."""
    records = orjson.loads((folder / _CODE).read_bytes()) if (folder / _CODE).exists() else {}
    return [Source.kept(name, SourceRecord(**record), folder / "code", root) for name, record in records.items()]


def _destination(findings: Findings) -> Path:
    """A table that lacks cells goes aside, where it would replace a fuller one."""
    folder, aside = findings.folder, findings.folder / UNFINISHED
    if not findings.complete and (folder / "results.csv").exists():
        table = pd.read_csv(folder / "results.csv", dtype={"row": str}, keep_default_na=False)
        before, now = (
            table.set_index("row")["seeds"],
            findings.table.set_index(findings.table["row"].map(as_text))["seeds"],
        )
        if now.sum() < before.sum() or (now < before.reindex(now.index)).any():
            return aside
    if _holds_a_report(aside):
        _remove(aside, [*{*_editable(aside), *_FILES} - {*edited(aside, _editable(aside))}, WRITTEN])
    return folder


def _remove(folder: Path, names: Sequence[str]) -> None:
    """These files, and the folders that they leave empty."""
    for path in [path for name in names for path in folder.glob(name) if path.is_file()]:
        path.unlink()
        with suppress(OSError):
            os.removedirs(path.parent)


def _rarest(findings: Findings) -> pd.DataFrame:
    """He et al.'s Table 3, turned: a row for each of the study's, a column for each of the rarest predicates."""
    if not (by_predicate := findings.by_predicate):
        return pd.DataFrame()
    counts = next(iter(by_predicate.values())).query("support > 0")
    published = {key.partition(" of ")[2] for row in findings.rows for key in row.published}
    rarest = counts[counts.index.isin(published)] if published & set(counts.index) else counts.tail(_RAREST)
    lines = {("Relations in the split", ""): [f"{support:.0f}" for support in rarest["support"]]}
    for row in findings.rows:
        for metric in findings.study.predicate_metrics if row.name in by_predicate else ():
            lines[row.name, metric] = [f"{value:.1f}" for value in by_predicate[row.name].loc[rarest.index, metric]]
            theirs = [row.published.get(f"{metric} of {predicate}") for predicate in rarest.index]
            if any(value is not None for value in theirs):
                lines[row.name, f"{metric}, published"] = ["-" if value is None else f"{value:.1f}" for value in theirs]
    return pd.DataFrame(list(lines.values()), index=list(lines), columns=rarest.index)


def _examples(findings: Findings) -> list[Picture]:
    """Of the two rows whose hits differ most, at their first seed and fold."""
    if not findings.finished:
        return []
    first = {row.name: cells[0] for row in findings.rows if (cells := findings.cells(row.name))}
    k = main_k(findings.workspace.settings.eval.ks)

    def disagreement(rows: tuple[str, str]) -> float:
        return float(np.mean(np.not_equal(*(first[row].folds[0].hits(k) for row in rows))))

    rows = max(findings.comparisons, key=disagreement, default=(next(iter(first)),))[::-1]
    models = {row: first[row].load() for row in rows}
    prepared = models[rows[0]].prepared
    order = most_different(first[rows[0]].folds[0], first[rows[1]].folds[0], k) if len(rows) > 1 else None
    images = example_images(prepared, findings.split, _EXAMPLES, order)
    return [drawing(own, prepared.scenes[image].name) for image, own in draw_examples(models, images, k)]


def _heat_maps(findings: Findings, folder: Path) -> list[Picture]:
    for own in findings.finished:
        if findings.models[own.row].has_heat_maps:
            images = example_images((loaded := own.load()).prepared, findings.split, _EXAMPLES + 1)
            if len(images):
                with chart_style(loaded.prepared.scenes.vocabulary.classes):
                    return [chart(heat_maps(loaded, images), "attention", folder)._replace(caption=f"{own.row}. ")]
    return []

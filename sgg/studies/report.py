"""A study's files: one self-contained page, and its table as CSV, Markdown and LaTeX."""

import base64
import io
import re
import shutil
from pathlib import Path

import jinja2
import matplotlib
import orjson
import pandas as pd
from matplotlib.figure import Figure
from PIL.Image import Image

from sgg.files.atomic import replacing, write_json
from sgg.files.tables import as_text, write_csv
from sgg.runtime.user_code import Source, SourceRecord
from sgg.studies import charts
from sgg.studies.findings import Findings
from sgg.studies.heat_maps import has_heat_maps, heat_maps
from sgg.trainer.engine.examples import draw_examples, example_images

_EXAMPLES = 3
_RAREST = 10
_UNFINISHED = "unfinished"
_CODE = "code/sources.json"


_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "▲": r"$\uparrow$",
    "▼": r"$\downarrow$",
}


def write_report(findings: Findings, drawings: bool) -> Path:
    """`drawings` adds the parts that run models on images, which a report between two seeds leaves out."""
    folder = _destination(findings)
    if sources := findings.plan.workspace.sources.values():
        write_json(folder / _CODE, {source.name: source.keep(folder / "code").model_dump() for source in sources})
    write_csv(findings.table, folder / "results.csv")
    write_csv(findings.by_cell, folder / "cells.csv")
    by_predicate = {row.name: findings.by_predicate(row.name) for row in findings.plan.rows if findings.cells(row.name)}
    if by_predicate:
        write_csv(pd.concat(by_predicate, names=["row"]).reset_index(), folder / "predicates.csv")
    with matplotlib.rc_context({"text.parse_math": False}):
        sections = {
            "trade_offs": [_embedded(figure) for figure in charts.trade_offs(findings)],
            "gains": [_embedded(charts.predicate_gains(findings, row)) for row in findings.comparisons],
            "curves": [_embedded(figure) for figure in charts.training_curves(findings)],
            "examples": _examples(findings) if drawings else [],
            "heat_maps": _heat_maps(findings) if drawings else [],
        }
    template = jinja2.Template(Path(__file__).with_name("report.html.j2").read_text("utf-8"), autoescape=True)
    caption = f"{findings.caption} {findings.verdict}"
    texts = {
        "results.md": to_markdown(findings.display, caption),
        "results.tex": to_latex(findings.display, caption),
        "index.html": template.render(findings=findings, rarest=_rarest(findings, by_predicate), **sections),
    }
    for name, text in texts.items():
        with replacing(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
    return folder / "index.html"


def kept_code(folder: Path, root: Path) -> list[Source]:
    """The user's classes behind the table in a report's folder."""
    records = orjson.loads((folder / _CODE).read_bytes()) if (folder / _CODE).exists() else {}
    return [Source.kept(name, SourceRecord(**record), folder / "code", root) for name, record in records.items()]


def _destination(findings: Findings) -> Path:
    """A table that lacks cells goes aside, where it would replace a fuller one."""
    folder = findings.plan.folder
    if not findings.complete and (folder / "results.csv").exists():
        before = pd.read_csv(folder / "results.csv", dtype={"row": str}, keep_default_na=False).set_index("row")[
            "seeds"
        ]
        now = findings.table.set_index(findings.table["row"].map(as_text))["seeds"]
        if now.sum() < before.sum() or (now < before.reindex(now.index)).any():
            return folder / _UNFINISHED
    shutil.rmtree(folder / _UNFINISHED, ignore_errors=True)
    return folder


def _embedded(picture: Figure | Image) -> str:
    file, kind = io.BytesIO(), "png" if isinstance(picture, Figure) else "jpeg"
    if isinstance(picture, Figure):
        picture.savefig(file, format=kind, dpi=130)
    else:
        picture.convert("RGB").save(file, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _rarest(findings: Findings, by_predicate: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """He et al.'s Table 3, turned: a row for each of the study's, a column for each of the rarest predicates."""
    if not by_predicate:
        return pd.DataFrame()
    counts = next(iter(by_predicate.values())).query("support > 0")
    published = {key.partition(" of ")[2] for row in findings.plan.rows for key in row.published}
    rarest = counts[counts.index.isin(published)] if published & set(counts.index) else counts.tail(_RAREST)
    lines = {("Relations in the split", ""): [f"{support:.0f}" for support in rarest["support"]]}
    for row in findings.plan.rows:
        for metric in findings.plan.study.predicate_metrics if row.name in by_predicate else ():
            lines[row.name, metric] = [f"{value:.1f}" for value in by_predicate[row.name].loc[rarest.index, metric]]
            theirs = [row.published.get(f"{metric} of {predicate}") for predicate in rarest.index]
            if any(value is not None for value in theirs):
                lines[row.name, f"{metric}, published"] = ["-" if value is None else f"{value:.1f}" for value in theirs]
    return pd.DataFrame(list(lines.values()), index=list(lines), columns=rarest.index)


def _examples(findings: Findings) -> list[str]:
    """The comparison with the largest gain in the last metric, at its first seed."""
    if not findings.finished:
        return []
    gains = findings.table.set_index("row")[f"{findings.metrics[-1]} difference"].astype(float).fillna(0)
    best = max(findings.comparisons, key=lambda row: gains[row.name], default=None)
    rows = [best.baseline, best.name] if best else [findings.finished[0][0].row]
    cells = {row: findings.cells(row)[0][0] for row in rows}
    if not len(images := example_images(cells[rows[0]].job.prepared, findings.split, _EXAMPLES)):
        return []
    models = {row: cell.load() for row, cell in cells.items()}
    return [_embedded(drawing) for _, drawing in draw_examples(models, images)]


def _heat_maps(findings: Findings) -> list[tuple[str, str]]:
    for cell, _ in findings.finished:
        if has_heat_maps(cell.job) and len(images := example_images(cell.job.prepared, findings.split, _EXAMPLES + 1)):
            return [(cell.row, _embedded(heat_maps(cell.load(), images)))]
    return []


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!#])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def to_markdown(table: pd.DataFrame, caption: str) -> str:
    header, *rows = ([_markdown(cell) for cell in row] for row in [table.columns, *table.to_numpy()])
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_markdown(caption)}\n"


def to_latex(table: pd.DataFrame, caption: str) -> str:
    """Needs the booktabs package."""
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in [table.columns, *table.to_numpy()])
    columns = "l" + "r" * (len(table.columns) - 1)
    body = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join([r"\begin{table*}", r"\centering", rf"\caption{{{_latex(caption)}}}", *body, r"\end{table*}", ""])

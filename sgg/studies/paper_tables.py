"""A study's results and intervals as LaTeX tables for a two-column page: a line for each method, tasks over metrics."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

import pandas as pd

from sgg.reports.markup import LATEX_PREAMBLE, latex
from sgg.structures.task import Task
from sgg.studies.findings import Findings

Column = tuple[str, str]
"""A task and a metric."""
Cells = dict[tuple[str, ...], dict[Column, str]]
"""By the names that start a line, which are LaTeX as the cells are."""

_MOST_LINES, _LONG_NAME = 44, 32
_PAGE, _COLUMN, _RESULT, _INTERVAL = 496, 237, 43, 82
"""Widths in points: of the text of a two-column paper, of one column, and of a cell of each kind."""
_LEAST_SCALE = 0.8
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_MARKS = {"better": r"^{\uparrow}", "worse": r"^{\downarrow}"}
_MARKED = r"$\uparrow$ and $\downarrow$ mark differences whose 95\% interval leaves out zero"


def _names(findings: Findings) -> dict[str, str]:
    """Each row's line. The rows of one method in several tasks share it."""
    tasks, names, taken = dict(zip(findings.table["row"], findings.table["task"], strict=True)), {}, set()
    spelled: dict[str, str] = {}
    own_latex = {row.method: row.latex for row in findings.rows if row.latex}
    for row in findings.rows:
        text = row.name if (row.method, tasks[row.name]) in taken else row.method
        taken.add((text, tasks[row.name]))
        lines = r"\\".join(map(latex, textwrap.wrap(text, _LONG_NAME)))
        folded = rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{lines}\end{{tabular}}" if len(text) > _LONG_NAME else lines
        name = own_latex.get(text) or folded
        while spelled.setdefault(name, text) != text:  # two methods that look alike still get a line each
            name += "{}"
        names[row.name] = name
    return names


def _marks(findings: Findings) -> str:
    return f" {_MARKED}{findings.caveat}." if findings.differences["low"].notna().any() else ""


def results_table(findings: Findings) -> str:
    names, table = _names(findings), findings.table
    cells: Cells = {}
    for values in table.to_dict("records"):
        for metric in findings.metrics:
            text = "--"
            if not pd.isna(mean := values[metric]):
                text, best = f"{mean:.1f}", table.loc[table["task"] == values["task"], metric].max()
                text = rf"\mathbf{{{text}}}" if text == f"{best:.1f}" else text
                spread = "" if pd.isna(sd := values[f"{metric} sd"]) else rf"_{{\pm {sd:.1f}}}"
                text = f"${text}{spread}{_MARKS.get(values[f'{metric} verdict'], '')}$"
            cells.setdefault((names[values["row"]],), {})[values["task"], metric] = text
    pairs = dict.fromkeys((names[row.name], names[row.baselines[0]]) for row in findings.rows if row.baselines)
    against = {name: " / ".join(other for own, other in pairs if own == name) for name, _ in pairs}
    baselines, seeds = {other for _, other in pairs}, sorted(set(table["seeds"]) - {0})
    caption = latex(findings.caption) + " The best value of each column is bold."
    if seeds and seeds[-1] > 1:
        caption += (
            f" Each is a mean and standard deviation over {' to '.join(map(str, sorted({seeds[0], seeds[-1]})))} seeds."
        )
    if len(baselines) == 1:
        baseline = next(row.baselines[0] for row in findings.rows if row.baselines)
        row = next(row for row in findings.rows if row.name == baseline)
        caption += f" The baseline is {row.latex or latex(row.method)}."
    caption += _marks(findings)
    if len(baselines) > 1:
        return _floats(
            ["Method", "Baseline"],
            {(name, against.get(name, "")): own for (name,), own in cells.items()},
            caption,
            _RESULT,
        )
    return _floats(["Method"], cells, caption, _RESULT)


def intervals_table(findings: Findings) -> str:
    names = _names(findings)
    cells: Cells = {}
    for values in findings.differences.to_dict("records"):
        text = (
            "--"
            if pd.isna(values["difference"])
            else f"${values['difference']:+.1f}{_MARKS.get(values['verdict'], '')}$"
        )
        if values["verdict"]:
            text += rf" {{\scriptsize$[{values['low']:+.1f}, {values['high']:+.1f}]$}}"
        line = names[values["row"]], names[values["baseline"]]
        cells.setdefault(line, {})[values["task"], values["metric"]] = text
    caption = f"{latex(findings.caption)} Differences in points.{_marks(findings)}"
    return _floats(["Method", "Baseline"], cells, caption, _INTERVAL)


def _floats(headings: list[str], cells: Cells, caption: str, cell_width: float) -> str:
    """One, unless a page cannot hold it. Tasks that do not fit side by side go one under another."""
    columns = list(dict.fromkeys(column for own in cells.values() for column in own))
    if not columns:
        return "% No row has a baseline with results.\n"
    names_width = sum(
        max(map(_width, [heading, *own])) for heading, own in zip(headings, zip(*cells, strict=True), strict=True)
    )
    floats: list[list[str]] = [[]]
    room = _MOST_LINES
    for block in _blocks(columns, max(1, int((_PAGE / _LEAST_SCALE - names_width) // cell_width))):
        lines = [
            [*names, *(own.get(column, "") for column in block)] for names, own in cells.items() if own.keys() & block
        ]
        for _, page in groupby(
            zip(accumulate(map(_height, lines)), lines, strict=True), lambda own: own[0] // _MOST_LINES
        ):
            own = [line for _, line in page]
            if (height := sum(map(_height, own)) + 4) > room and floats[-1]:
                floats, room = [*floats, []], _MOST_LINES
            floats[-1] += [r"\par\medskip", _FITTED, *_tabular(headings, block, own)]
            room -= height
    kind, text = "table" if names_width + cell_width * len(columns) <= _COLUMN else "table*", [LATEX_PREAMBLE]
    for number, body in enumerate(floats):
        text += [rf"\begin{{{kind}}}", rf"\caption{{{'Continued from the table before.' if number else caption}}}"]
        text += [r"\centering\small\setlength{\tabcolsep}{4pt}", *body, rf"\end{{{kind}}}"]
    return "\n".join([*text, ""])


def _width(name: str) -> float:
    """Roughly, in points."""
    return 8 + 4.6 * min(len(re.sub(r"\\[a-zA-Z]+|[{}]", "", name)), _LONG_NAME)


def _height(line: list[str]) -> int:
    return max(cell.count(r"\\") for cell in line) + 1


def _blocks(columns: list[Column], most: int) -> Iterator[list[Column]]:
    """A task is split only if it is too wide by itself."""
    block: list[Column] = []
    for _, group in groupby(sorted(columns, key=lambda own: list(Task).index(Task(own[0]))), lambda own: own[0]):
        own = list(group)
        size = -(-len(own) // -(-len(own) // most))
        for piece in (own[start : start + size] for start in range(0, len(own), size)):
            if len(block) + len(piece) > most:
                yield block
                block = []
            block += piece
    yield block


def _tabular(headings: list[str], columns: list[Column], lines: Sequence[list[str]]) -> list[str]:
    tasks, rules, end = [""] * len(headings), "", len(headings)
    for task, own in groupby(columns, lambda column: column[0]):
        start, end = end + 1, end + len(list(own))
        tasks.append(rf"\multicolumn{{{end - start + 1}}}{{c}}{{{Task(task).heading}}}")
        rules += rf"\cmidrule(lr){{{start}-{end}}}"
    above, header, *body = (
        " & ".join(line) + r" \\" for line in (tasks, [*headings, *(latex(metric) for _, metric in columns)], *lines)
    )
    begin = rf"\begin{{tabular}}{{{'l' * (len(headings) + len(columns))}}}"
    return [begin, r"\toprule", above, rules, header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}}"]

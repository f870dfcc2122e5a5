"""A study's results and intervals as LaTeX tables for a two-column page: a line for each method, tasks over metrics."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pandas as pd

from sgg.reports.markup import LATEX_PREAMBLE, latex
from sgg.structures.task import Task
from sgg.studies.findings import Findings

Column = tuple[str, str]
"""A task and a metric."""
Cells = dict[tuple[str, ...], dict[Column, str]]
"""By the names that start a line, which are LaTeX as the cells are."""

_MOST_LINES, _LONG_NAME = 32, 26
_MARKS = {"better": r"^{\uparrow}", "worse": r"^{\downarrow}"}
_MARKED = r"$\uparrow$ and $\downarrow$ mark differences whose 95\% interval leaves out zero"


def _names(findings: Findings) -> dict[str, str]:
    """Each row's line. The rows of one method in several tasks share it."""
    tasks, names, taken = dict(zip(findings.table["row"], findings.table["task"], strict=True)), {}, set()
    own_latex = {row.method: row.latex for row in findings.rows if row.latex}
    for row in findings.rows:
        text = row.name if (row.method, tasks[row.name]) in taken else row.method
        taken.add((text, tasks[row.name]))
        long = rf"\parbox[t]{{13em}}{{\raggedright {latex(text)}\strut}}"
        names[row.name] = own_latex.get(text) or (long if len(text) > _LONG_NAME else latex(text))
    return names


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
    against = {names[row.name]: names[row.baselines[0]] for row in findings.rows if row.baselines}
    baselines, seeds = list(dict.fromkeys(against.values())), sorted(set(table["seeds"]) - {0})
    caption = latex(findings.caption) + " The best value of each column is bold."
    if seeds and seeds[-1] > 1:
        caption += (
            f" Each is a mean and standard deviation over {' to '.join(map(str, sorted({seeds[0], seeds[-1]})))} seeds."
        )
    if len(baselines) == 1:
        baseline = next(row.baselines[0] for row in findings.rows if row.baselines)
        row = next(row for row in findings.rows if row.name == baseline)
        caption += f" The baseline is {row.latex or latex(row.method)}."
    if findings.differences["low"].notna().any():
        caption += f" {_MARKED}{findings.caveat}."
    if len(baselines) > 1:
        return _floats(
            ["Method", "Baseline"],
            {(name, against.get(name, "")): own for (name,), own in cells.items()},
            caption,
            12,
            3,
        )
    return _floats(["Method"], cells, caption, 12, 3)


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
    caption = f"{latex(findings.caption)} Differences in points, with intervals. {_MARKED}{findings.caveat}."
    return _floats(["Method", "Baseline"], cells, caption, 4, 1)


def _floats(headings: list[str], cells: Cells, caption: str, most_columns: int, most_in_a_column: int) -> str:
    """As many as the page needs. One with few enough metrics and short names takes a single column of it."""
    columns = list(dict.fromkeys(column for own in cells.values() for column in own))
    narrow = len(columns) + len(headings) - 1 <= most_in_a_column and not any("parbox" in "".join(own) for own in cells)
    floats, kind = [LATEX_PREAMBLE], "table" if narrow else "table*"
    for block in _blocks(columns, most_columns):
        lines = [
            [*names, *(own.get(column, "") for column in block)] for names, own in cells.items() if own.keys() & block
        ]
        for start in range(0, len(lines), _MOST_LINES):
            floats += [
                rf"\begin{{{kind}}}",
                r"\centering\small\setlength{\tabcolsep}{4pt}",
                rf"\caption{{{caption if len(floats) == 1 else 'Continued from the table before.'}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                *_tabular(headings, block, lines[start : start + _MOST_LINES]),
                rf"\end{{{kind}}}",
            ]
    return "\n".join([*floats, ""])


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

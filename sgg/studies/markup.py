"""A table of text as Markdown and as LaTeX. Whatever a row or a label is named, it stays text."""

import re

import pandas as pd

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

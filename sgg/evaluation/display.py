"""Results as tables on standard output."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table

from sgg.console import Terminal, show
from sgg.evaluation.results import Results
from sgg.files.atomic import to_json

_PREDICATES_SHOWN = 16


def _cell(value: Any, digits: int) -> str:
    if pd.isna(value):
        return "-"
    if isinstance(value, float):
        return f"{value:,.{digits}f}"
    return f"{value:,}" if isinstance(value, int) else " ".join(str(value).splitlines())


def show_table(frame: pd.DataFrame, caption: str, digits: int = 2) -> None:
    console = Terminal()
    if not console.is_terminal:
        console.width = 400  # a pipe or a log has no edge to fold at
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name, dtype in frame.dtypes.items():
        table.add_column(
            str(name), justify="right" if pd.api.types.is_numeric_dtype(dtype) else "left", overflow="fold"
        )
    for row in frame.itertuples(index=False):
        table.add_row(*(_cell(value, digits) for value in row))
    console.print(caption, style="bold", soft_wrap=True)
    console.print(table, "")


def show_metrics(metrics: Mapping[str, float | None], caption: str) -> None:
    show_table(pd.DataFrame([metrics]), caption)


def show_results(results: Results, caption: str, as_json: bool, path: str | None = None) -> None:
    metrics = results.metrics()
    if as_json:
        print(to_json(metrics).decode(), end="")
        return
    names = dict.fromkeys(key.partition("@")[0] for key in results.recalls)
    recalls = {f"@{k}": pd.Series([metrics[f"{name}@{k}"] for name in names], dtype=float) for k in results.ks}
    by_predicate = results.by_predicate().query("support > 0")
    shown = by_predicate[["predicate", "group", "support", *(f"R@{k}" for k in results.ks)]].head(_PREDICATES_SHOWN)
    show_table(shown, f"Recall of the {len(shown)} most frequent of {len(by_predicate)} predicates; {caption}")
    show_table(pd.DataFrame({"percent": list(names), **recalls}), caption)
    show(", ".join(f"{key}: {_cell(value, 2)}" for key, value in metrics.items() if key not in results.recalls))
    show(f"Zero-shot: {results.zero_shot_source}")
    if path:
        show(f"Wrote {path}, and beside it the recall of every predicate (.csv)")

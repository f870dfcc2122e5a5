"""The charts of an analysis."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgg.analysis.diagnosis import OUTCOMES
from sgg.analysis.tables import calibration_errors
from sgg.reports.page import GAIN, new_chart

_COLOURS = dict(
    zip(("recall", *OUTCOMES[:-1]), (GAIN, "#44495b", "#9b8bc4", "#4f8fd0", "#d9705f", "#f0c05a"), strict=True)
)
_MOST_PREDICATES, _MOST_CONFUSED = 70, 20
_GROUPS = {"frequency": "{} predicates", "size": "{} box", "seen": "{} in training"}


def _stack(figure: Figure, axes: Axes, shares: pd.DataFrame, upright: bool) -> None:
    start = np.zeros(len(shares))
    for name in (name for name in _COLOURS if shares[name].any()):
        bars = axes.bar if upright else axes.barh
        bars(range(len(shares)), shares[name], 0.8, start, color=_COLOURS[name], label=name.replace("recall", "hit"))
        start = start + shares[name]
    axes.grid(False)
    figure.legend(loc="outside upper center", ncols=6, frameon=False, fontsize=8, columnspacing=1)


def breakdown(table: pd.DataFrame) -> Figure:
    figure, [axes] = new_chart(height=0.9 + 0.27 * len(table))
    _stack(figure, axes, table, upright=False)
    names = [
        f"{_GROUPS[by].format(group)} ({count:,})" for by, group, count in table[["by", "group", "triples"]].values
    ]
    axes.set_yticks(range(len(table)), names)
    axes.set(xlabel="annotated triples (%)", xlim=(0, 100), ylim=(len(table) - 0.5, -0.5))
    return figure


def predicates(table: pd.DataFrame) -> Figure:
    figure, [axes] = new_chart()
    _stack(figure, axes, table := table.head(_MOST_PREDICATES), upright=True)
    names = [f"{name:.20} ({count:,})" for name, count in table[["predicate", "triples"]].values]
    axes.set_xticks(range(len(table)), names, rotation=90, fontsize=7)
    axes.set(ylabel="annotated triples (%)", ylim=(0, 100), xlim=(-0.6, len(table) - 0.4))
    return figure


def confusion(table: pd.DataFrame) -> Figure:
    """Of the predicates that are annotated most often."""
    names = table.groupby("predicate")["triples"].sum().nlargest(_MOST_CONFUSED).index.tolist()
    matrix = table.pivot_table("percent", "predicate", "taken_for", fill_value=0).reindex(
        names, columns=names, fill_value=0
    )
    shares = np.column_stack([matrix, (100 - matrix.sum(axis=1)).clip(lower=0)])
    figure, [axes] = new_chart(height=1.6 + 0.22 * len(names))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for row, column in np.argwhere(shares >= 5):
        colour = "white" if shares[row, column] > 55 else "black"
        axes.text(column, row, f"{shares[row, column]:.0f}", ha="center", va="center", fontsize=7, color=colour)
    labels = [f"{name:.24}" for name in names]
    axes.set_xticks(range(len(names) + 1), [*labels, "(others)"], rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), labels)
    axes.set(xlabel="taken for (% of the row)", ylabel="annotated")
    axes.grid(False)
    return figure


def calibration(table: pd.DataFrame) -> Figure:
    errors = calibration_errors(table)
    figure, panels = new_chart(2, height=3.3)
    labels = {"predicates": ("best predicate's share", "right"), "triples": ("triple's score", "annotated")}
    for axes, (kind, (score, right)) in zip(panels, labels.items(), strict=True):
        own = table[table["kind"] == kind]
        axes.plot([0, 100], [0, 100], "--", color="#999999", linewidth=1)
        axes.plot(own["score"], own["right"], color=GAIN, linewidth=1)
        axes.scatter(own["score"], own["right"], 8 + 150 * np.sqrt(own["count"] / own["count"].max()), GAIN, zorder=3)
        title = f"{kind.capitalize()}: expected calibration error {errors[kind]:.1f}" if kind in errors else "Nothing"
        axes.set(xlabel=f"{score} (%)", ylabel=f"{right} (%)", title=title)
    return figure

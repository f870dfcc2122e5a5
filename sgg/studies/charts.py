"""The report's charts."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from sgg.evaluation.keys import main_k
from sgg.reports.page import GAIN, LOSS, new_chart
from sgg.structures.task import Task
from sgg.studies.findings import Findings
from sgg.studies.plan import TAUS

_MARKERS = "osD^v"


def _methods(findings: Findings) -> dict[str, str]:
    return {row.name: row.method for row in findings.rows}


def _style(findings: Findings, row: str) -> dict[str, Any]:
    methods = _methods(findings)
    number = list(dict.fromkeys(methods.values())).index(methods[row])
    return {"color": colormaps["tab10"](number % 10), "marker": _MARKERS[number // 10 % len(_MARKERS)]}


def _legend(figure: Figure, findings: Findings, handles: dict[str, Any], title: str | None = None) -> None:
    names = [textwrap.fill(_methods(findings)[row], 36, max_lines=2) for row in handles]
    figure.legend(handles.values(), names, loc="outside right upper", frameon=False, fontsize=8, title=title)


def _by_task(findings: Findings) -> Iterator[tuple[str, list[str]]]:
    for task, rows in findings.table.query("seeds > 0").groupby("task", sort=False):
        yield str(task), list(rows["row"])


def trade_offs(findings: Findings) -> Iterator[tuple[str, Figure]]:
    """Recall against mean recall. A row that lies on its baseline's curve does no more than shift the logits."""
    for task, rows in _by_task(findings):
        recall, mean_recall = (f"{name}@{main_k(findings.workspace.settings.eval.ks)}" for name in ("R", "mR"))
        figure, [axes] = new_chart(height=max(3.8, 0.19 * len(rows)))
        handles: list[Any] = []
        for row in rows:
            x, y, style = findings.values(row, recall), findings.values(row, mean_recall), _style(findings, row)
            spread = {"xerr": x.std(), "yerr": y.std()} if len(x) > 1 else {}
            handles.append(axes.errorbar(x.mean(), y.mean(), **spread, **style, markersize=8, zorder=3, linestyle=""))
            if findings.cells(row, TAUS[0]):
                curve = [[findings.values(row, key, tau).mean() for tau in TAUS] for key in (recall, mean_recall)]
                axes.plot(*curve, ".--", color=style["color"], linewidth=1, alpha=0.7)
                axes.annotate(
                    f"τ = {TAUS[-1]:g}", (curve[0][-1], curve[1][-1]), (4, 4), textcoords="offset points", fontsize=8
                )
        axes.set(xlabel=f"{recall} (%)", ylabel=f"{mean_recall} (%)", title=Task(task).heading)
        _legend(figure, findings, dict(zip(rows, handles, strict=True)))
        yield task, figure


def predicate_gains(findings: Findings, row: str, baseline: str) -> Figure:
    """LANDMARK Fig. 5: the gain for each predicate beside its frequency."""
    metric = findings.study.predicate_metrics[0]
    table = findings.by_predicate[row].query("support > 0")
    gain = (table[metric] - findings.by_predicate[baseline][metric]).loc[table.index]
    varied = len(table) > 2 and gain.std() > 0 and table["train_count"].std() > 0
    pearson = f"{gain.corr(table['train_count']):+.2f}" if varied else "undefined"
    figure, [axes] = new_chart(height=3.2)
    ranks = np.arange(len(table))
    axes.bar(ranks, gain, color=np.where(gain >= 0, GAIN, LOSS))
    axes.axhline(0, color="#555555", linewidth=0.8)
    axes.set(ylabel=f"gain in {metric} (points)", xlim=(-0.7, len(table) - 0.3))
    axes.set_title(f"{row:.60} against {baseline:.60}\nPearson coefficient of gain and frequency: {pearson}")
    if len(table) <= 80:
        axes.set_xticks(
            ranks, [f"{name:.24}" for name in table.index], rotation=60, ha="right", rotation_mode="anchor", fontsize=7
        )
    counts = axes.twinx()
    counts.plot(ranks, table["train_count"].clip(lower=1), color="#777777", linewidth=1)
    counts.set(yscale="log", ylim=(1, 1.5 * max(10, table["train_count"].max())), ylabel="training relations (line)")
    counts.yaxis.set_major_formatter("{x:,.0f}")
    counts.yaxis.set_minor_formatter(NullFormatter())
    counts.spines["top"].set_visible(False)
    return figure


def training_curves(findings: Findings) -> Iterator[tuple[str, Figure]]:
    for task, rows in _by_task(findings):
        trained = [row for row in rows if any("loss" in own for own in findings.curves[row])]
        if not trained:
            continue
        figure, panels = new_chart(3, height=max(2.6, 0.19 * len(trained)))
        handles = {}
        for row in trained:
            mean = pd.concat(findings.curves[row]).groupby("epoch").mean()
            for axes, column in zip(panels, ("loss", "R@50", "mR@50"), strict=True):
                [handles[row]] = axes.plot(
                    mean.index, mean[column], **_style(findings, row), markersize=3, linewidth=1.2
                )
                axes.set(xlabel="epoch", title=f"{'training' if column == 'loss' else 'validation'} {column}")
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        _legend(figure, findings, handles, Task(task).heading)
        yield task, figure

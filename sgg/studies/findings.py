"""The numbers of a study: each row's mean and spread over seeds, and its difference from its baseline."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sgg.evaluation.results import Results
from sgg.structures.scenes import Split
from sgg.studies.cells import Cell
from sgg.studies.intervals import compare
from sgg.studies.plan import Plan
from sgg.studies.study import Row
from sgg.trainer.runs.folder import Run


class Findings:
    """Of the cells that are finished."""

    def __init__(self, plan: Plan, split: Split, failures: list[str]) -> None:
        self.plan, self.split, self.failures = plan, split, failures
        self.metrics = plan.study.metrics
        self._folds: dict[tuple[str, int, float | None], list[Cell]] = {}
        for cell in plan.cells:
            self._folds.setdefault((cell.row, cell.seed, cell.tau), []).append(cell)
        self.finished: list[tuple[Cell, Results]] = []
        """The first fold's cell, with the results of all."""
        for cells in self._folds.values():
            if len(scored := [own for cell in cells if (own := cell.results(split, plan.study.protocol))]) == len(
                cells
            ):
                self.finished.append((cells[0], Results.pooled(scored)))

    def runs(self, cell: Cell) -> list[Path]:
        """The folders of all its folds."""
        return [own.folder for own in self._folds[cell.row, cell.seed, cell.tau]]

    def cells(self, row: str, tau: float | None = None) -> list[tuple[Cell, Results]]:
        return [(cell, results) for cell, results in self.finished if (cell.row, cell.tau) == (row, tau)]

    @property
    def scored_on(self) -> str:
        return self.split if self.plan.study.folds == 1 else f"{self.plan.study.folds}-fold cross-validation"

    @property
    def complete(self) -> bool:
        return len(self.finished) == len(self._folds)

    @property
    def comparisons(self) -> list[Row]:
        """The rows that have results and a baseline with results."""
        rows = self.plan.rows
        return [row for row in rows if row.baseline != row.name and self.cells(row.name) and self.cells(row.baseline)]

    @cached_property
    def by_cell(self) -> pd.DataFrame:
        """Every metric of every finished cell, those of the logit adjustment curves too."""
        rows = [
            {"row": cell.row, "seed": cell.seed, "tau": cell.tau, "run": " ".join(run.name for run in self.runs(cell))}
            | results.metrics()
            for cell, results in self.finished
        ]
        return pd.DataFrame(rows, columns=None if rows else ["row", "seed", "tau", "run", *self.metrics])

    def values(self, row: str, metric: str, tau: float | None = None) -> pd.Series:
        """By seed."""
        cells = self.by_cell[self.by_cell["row"] == row]
        return cells[cells["tau"].isna() if tau is None else cells["tau"] == tau][metric].astype(float)

    @cached_property
    def curves(self) -> dict[str, list[pd.DataFrame]]:
        """By row, then seed and fold."""
        runs = {
            row.name: [run for cell, _ in self.cells(row.name) for run in self.runs(cell)] for row in self.plan.rows
        }
        return {name: [pd.read_csv(run / "curves.csv") for run in own] for name, own in runs.items()}

    def by_predicate(self, row: str) -> pd.DataFrame:
        """Means over seeds, indexed by predicate."""
        tables = pd.concat([results.by_predicate() for _, results in self.cells(row)]).drop(columns="group")
        return tables.groupby("predicate", sort=False).mean()

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame([self._row_values(row) for row in self.plan.rows])

    def _row_values(self, row: Row) -> dict[str, Any]:
        job = next(cell.job for cell in self.plan.cells if cell.row == row.name)
        own = self.cells(row.name)
        values: dict[str, Any] = {
            "row": row.name,
            "baseline": None if row.baseline == row.name else row.baseline,
            "split": self.scored_on,
            "task": job.spec.train.task.value,
            "protocol": self.plan.study.protocol,
            "features": Run.open(own[0][0].folder).info.features if own else None,
            "seeds": len(own),
        }
        ours = [results for _, results in own]
        theirs = [results for _, results in self.cells(row.baseline) if row.baseline != row.name]
        for metric in self.metrics:
            by_seed = self.values(row.name, metric)
            values |= {metric: by_seed.mean(), f"{metric} sd": by_seed.std()}
            mean = low = high = None
            if ours and theirs and metric in ours[0].recalls:
                mean, low, high = compare(ours, theirs, metric, self.plan.study.folds > 1)
            verdict = "" if low is None or high is None else "better" if low > 0 else "worse" if high < 0 else "unclear"
            values |= {f"{metric} difference": mean, f"{metric} low": low, f"{metric} high": high}
            values[f"{metric} verdict"] = verdict
            if any(metric in other.published for other in self.plan.rows):
                values[f"{metric} published"] = row.published.get(metric)
        cost, seconds = self.plan.costs[row.name], [curve["seconds"].sum() for curve in self.curves[row.name]]
        return values | {
            "parameters": cost.parameters,
            "flops": round(cost.flops),
            "seconds": np.mean(seconds or np.nan),
        }

    @cached_property
    def display(self) -> pd.DataFrame:
        """The table as text."""
        rows = []
        for values in self.table.to_dict("records"):
            text = {"Row": values["row"], "Seeds": str(values["seeds"])}
            for metric in self.metrics:
                text[metric] = _number(values[metric]) + _number(values[f"{metric} sd"], " ± {:.2f}", "")
                text[f"Δ {metric}"] = _difference(values, metric)
                if f"{metric} published" in values:
                    text[f"{metric}, published"] = _number(values[f"{metric} published"])
            text["Parameters (M)"] = _number(values["parameters"] / 1e6)
            text["GFLOPs"] = _number(values["flops"] / 1e9, "{:.3f}")
            text["Training (s)"] = _number(values["seconds"], "{:,.0f}")
            rows.append(text)
        return pd.DataFrame(rows)

    @property
    def narrow(self) -> pd.DataFrame:
        """The metrics as text, one on a line, to fit a terminal."""
        lines = [
            (text["Row"] if metric == self.metrics[0] else "", metric, text[metric], text[f"Δ {metric}"])
            for text in self.display.to_dict("records")
            for metric in self.metrics
        ]
        return pd.DataFrame(lines, columns=["Row", "Metric", "Mean", "Δ [95% interval]"])

    @property
    def conditions(self) -> str:
        tasks, features = ("; ".join(self.table[column].dropna().unique()) for column in ("task", "features"))
        data = self.plan.workspace.settings.data.format.replace("demo", "the demo (generated)")
        protocol = self.plan.study.protocol
        split = f"{self.split} split" if self.plan.study.folds == 1 else self.scored_on
        return f"Data: {data}, {split}. Task: {tasks}. Protocol: {protocol}. Features: {features}."

    @property
    def caption(self) -> str:
        return f"{self.plan.study.title or self.plan.name}. {self.conditions}"

    @property
    def verdict(self) -> str:
        verdicts = pd.concat([self.table[f"{metric} verdict"] for metric in self.metrics]).value_counts()
        better, worse, unclear = (int(verdicts.get(word, 0)) for word in ("better", "worse", "unclear"))
        if not (total := better + worse + unclear):
            return "No difference has an interval, so none is marked: that needs a baseline and at least two seeds."
        return (
            f"Wins (▲): {better} of {total} differences. Losses (▼): {worse}. Either means that the 95% interval "
            f"leaves out zero; with no true difference, chance would give {0.025 * total:.2f} of each."
        )


def _number(value: Any, form: str = "{:.2f}", missing: str = "-") -> str:
    return missing if pd.isna(value) else form.format(value)


def _difference(values: dict[Any, Any], metric: str) -> str:
    text = _number(values[f"{metric} difference"], "{:+.2f}", "")
    if verdict := values[f"{metric} verdict"]:
        mark = {"better": " ▲", "worse": " ▼", "unclear": ""}[verdict]
        text += f" [{values[f'{metric} low']:+.2f}, {values[f'{metric} high']:+.2f}]{mark}"
    return text

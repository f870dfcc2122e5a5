"""The numbers of a table: each row's mean and spread over seeds, and its differences from its baselines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sgg.evaluation.results import Results
from sgg.settings.overrides import flatten
from sgg.settings.sections import TrainSettings
from sgg.structures.scenes import Split
from sgg.studies.intervals import compare
from sgg.studies.study import Row, Study
from sgg.trainer.engine.restore import LoadedRun
from sgg.trainer.runs.folder import Run
from sgg.workspace import Workspace

_DIFFERENCE = ["difference", "low", "high", "verdict"]


class Model(NamedTuple):
    """What a row trains."""

    train: TrainSettings
    parameters: int
    flops: float
    has_heat_maps: bool = False


class Scored(NamedTuple):
    """One row at one seed."""

    row: str
    seed: int
    tau: float | None
    """Set for the points of a baseline's logit adjustment curve."""
    runs: list[Path]
    """One for each fold, as are `folds`."""
    folds: list[Results]
    results: Results
    """Of all folds together."""
    load: Callable[[], LoadedRun]
    """The first fold's model."""


@dataclass(frozen=True, eq=False)
class Findings:
    """Of a study's finished cells, or of finished runs."""

    name: str
    study: Study
    workspace: Workspace
    split: Split
    rows: list[Row]
    models: Mapping[str, Model]
    finished: list[Scored]
    complete: bool = True
    failures: tuple[str, ...] = ()
    single_runs: bool = False
    """Whether a side with one run is taken as it is, so that it still gets an interval."""

    @property
    def folder(self) -> Path:
        return self.workspace.folder / "reports" / self.name

    @property
    def metrics(self) -> list[str]:
        return self.study.metrics

    def cells(self, row: str, tau: float | None = None) -> list[Scored]:
        return [own for own in self.finished if (own.row, own.tau) == (row, tau)]

    @cached_property
    def scored_on(self) -> str:
        if self.study.folds > 1:
            return f"{self.study.folds}-fold cross-validation"
        fold = Run.open(self.finished[0].runs[0]).info.fold if self.finished else None
        return f"{fold}, {self.split} part" if fold else self.split

    @cached_property
    def comparisons(self) -> list[tuple[str, str]]:
        """Each row and baseline that both have results."""
        pairs = [(row.name, baseline) for row in self.rows for baseline in row.baselines]
        return [pair for pair in pairs if all(map(self.cells, pair))]

    @cached_property
    def by_cell(self) -> pd.DataFrame:
        """Every metric of every finished cell, those of the logit adjustment curves too."""
        rows = [
            {"row": own.row, "seed": own.seed, "tau": own.tau, "run": " ".join(run.name for run in own.runs)}
            | own.results.metrics()
            for own in self.finished
        ]
        return pd.DataFrame(rows, columns=None if rows else ["row", "seed", "tau", "run", *self.metrics])

    def values(self, row: str, metric: str, tau: float | None = None) -> pd.Series:
        """By seed."""
        cells = self.by_cell[self.by_cell["row"] == row]
        return cells[cells["tau"].isna() if tau is None else cells["tau"] == tau][metric].astype(float)

    @cached_property
    def curves(self) -> dict[str, list[pd.DataFrame]]:
        """By row, then seed and fold."""
        paths = {
            row.name: [run / "curves.csv" for own in self.cells(row.name) for run in own.runs] for row in self.rows
        }
        return {row: [pd.read_csv(path) for path in own if path.exists()] for row, own in paths.items()}

    @cached_property
    def by_predicate(self) -> dict[str, pd.DataFrame]:
        """For each row with results: means over seeds, indexed by predicate."""
        tables = {row.name: [own.results.by_predicate() for own in self.cells(row.name)] for row in self.rows}
        joined = {row: pd.concat(own).drop(columns="group") for row, own in tables.items() if own}
        return {row: own.groupby("predicate", sort=False).mean() for row, own in joined.items()}

    @cached_property
    def differences(self) -> pd.DataFrame:
        """A line for each row, baseline and metric."""
        lines = []
        for row, baseline in self.comparisons:
            ours, theirs = ([own.results for own in self.cells(name)] for name in (row, baseline))
            for metric in self.metrics:
                if metric in ours[0].recalls:
                    mean, low, high = compare(ours, theirs, metric, self.study.folds > 1, self.single_runs)
                else:
                    mean, low, high = self.values(row, metric).mean() - self.values(baseline, metric).mean(), None, None
                verdict = (
                    "" if low is None or high is None else "better" if low > 0 else "worse" if high < 0 else "unclear"
                )
                lines.append((row, baseline, self.models[row].train.task.value, metric, mean, low, high, verdict))
        table = pd.DataFrame(lines, columns=["row", "baseline", "task", "metric", *_DIFFERENCE])
        return table.astype(dict.fromkeys(_DIFFERENCE[:3], float))

    @cached_property
    def _differences(self) -> dict[tuple[str, str, str], dict[Any, Any]]:
        return {(own["row"], own["baseline"], own["metric"]): own for own in self.differences.to_dict("records")}

    def difference(self, row: str, baseline: str | None, metric: str) -> dict[Any, Any]:
        return self._differences.get((row, baseline or "", metric), dict.fromkeys(_DIFFERENCE) | {"verdict": ""})

    def difference_text(self, row: str, baseline: str | None, metric: str) -> tuple[str, str]:
        """The difference with its mark, and its interval."""
        own = self.difference(row, baseline, metric)
        mark = {"better": " ▲", "worse": " ▼"}.get(own["verdict"], "")
        interval = f"[{own['low']:+.2f}, {own['high']:+.2f}]" if own["verdict"] else ""
        return _number(own["difference"], "{:+.2f}", "") + mark, interval

    @cached_property
    def table(self) -> pd.DataFrame:
        """With each row's difference from its first baseline."""
        return pd.DataFrame([self._row_values(row) for row in self.rows])

    def _row_values(self, row: Row) -> dict[str, Any]:
        own, model, baseline = self.cells(row.name), self.models[row.name], next(iter(row.baselines), None)
        values: dict[str, Any] = {
            "row": row.name,
            "baseline": baseline,
            "split": self.scored_on,
            "task": model.train.task.value,
            "protocol": self.study.protocol,
            "features": Run.open(own[0].runs[0]).info.features if own else None,
            "seeds": len(own),
        }
        for metric in self.metrics:
            by_seed, difference = self.values(row.name, metric), self.difference(row.name, baseline, metric)
            values |= {metric: by_seed.mean(), f"{metric} sd": by_seed.std()}
            values |= {f"{metric} {key}": difference[key] for key in _DIFFERENCE}
            if any(metric in other.published for other in self.rows):
                values[f"{metric} published"] = row.published.get(metric)
        seconds = np.mean([curve["seconds"].sum() for curve in self.curves[row.name]] or np.nan)
        return values | {"parameters": model.parameters, "flops": round(model.flops), "seconds": seconds}

    @cached_property
    def display(self) -> pd.DataFrame:
        """The table as text."""
        rows = []
        for row, values in zip(self.rows, self.table.to_dict("records"), strict=True):
            text = {"Row": row.name, "Baseline": next(iter(row.baselines), ""), "Seeds": str(values["seeds"])}
            for metric in self.metrics:
                text[metric] = _number(values[metric]) + _number(values[f"{metric} sd"], " ± {:.2f}", "")
                text[f"Δ {metric}"] = " ".join(self.difference_text(row.name, text["Baseline"], metric)).strip()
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
        lines = []
        for row, text in zip(self.rows, self.display.to_dict("records"), strict=True):
            for number, baseline in enumerate(row.baselines or [""]):
                for metric in self.metrics:
                    first, difference = metric == self.metrics[0], self.difference_text(row.name, baseline, metric)
                    names = (row.name if first and not number else "", metric, "" if number else text[metric])
                    lines.append((*names, " ".join(difference).strip(), baseline if first else ""))
        return pd.DataFrame(lines, columns=["Row", "Metric", "Mean", "Δ [95% interval]", "Against"])

    @cached_property
    def settings(self) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """The training settings that all rows share, and each row's others."""
        own = {row: flatten(model.train.model_dump(exclude={"seed"}), "train.") for row, model in self.models.items()}
        first, *_ = own.values()
        shared = {
            key: value for key, value in first.items() if all((key, value) in other.items() for other in own.values())
        }
        return shared, {row: {key: values[key] for key in values if key not in shared} for row, values in own.items()}

    @property
    def title(self) -> str:
        return self.study.title or self.name

    @property
    def conditions(self) -> str:
        tasks = ", ".join(dict.fromkeys(model.train.task.heading for model in self.models.values()))
        features, data = "; ".join(self.table["features"].dropna().unique()), self.workspace.settings.data
        name = Path(data.source or "").parent.name if data.format == "scenes" else ""
        name = name or data.format.replace("demo", "the demo (generated)")
        split = f"{self.split} split" if self.scored_on == self.split else self.scored_on
        return f"Data: {name}, {split}. Task: {tasks}. Protocol: {self.study.protocol}. Features: {features}."

    @property
    def caption(self) -> str:
        return f"{self.title.rstrip('.')}{'' if self.title.endswith('?') else '.'} {self.conditions}"

    @property
    def caveat(self) -> str:
        """To follow a sentence on the intervals."""
        alone = self.single_runs and any(len(self.cells(row.name)) == 1 for row in self.rows)
        return "; for a row of one run it covers other images, but not other seeds" if alone else ""

    @property
    def verdict(self) -> str:
        verdicts = self.differences["verdict"].value_counts()
        better, worse, unclear = (int(verdicts.get(word, 0)) for word in ("better", "worse", "unclear"))
        if not (total := better + worse + unclear):
            return "No difference has an interval, so none is marked: that needs a baseline and at least two seeds."
        return (
            f"Wins (▲): {better} of {total} differences. Losses (▼): {worse}. Either means that the 95% interval "
            f"leaves out zero{self.caveat}. With no true difference, chance would give {0.025 * total:.2f} of each."
        )


def _number(value: Any, form: str = "{:.2f}", missing: str = "-") -> str:
    return missing if pd.isna(value) else form.format(value)

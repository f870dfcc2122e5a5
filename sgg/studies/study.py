"""A study: base settings, the variants that make its rows, seeds, and each row's baseline."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from sgg.errors import MAX_CELLS, UserError, suggestion
from sgg.reports.markup import latex as to_latex
from sgg.settings.overrides import flatten, parse_overrides
from sgg.settings.sections import Listed, Protocol, Section, Seed
from sgg.structures.task import Task

_TASK_SUFFIX = rf" \(({'|'.join(task.heading for task in Task)})\)$"


def _counted(seeds: Any) -> Any:
    """3 means the seeds 0, 1 and 2."""
    return list(range(min(int(seeds), MAX_CELLS + 1))) if str(seeds).strip().isdecimal() else seeds


def _axes(grid: Any) -> Any:
    return flatten(grid) if isinstance(grid, Mapping) else grid


class Variant(Section):
    name: str | None = None
    """By default, its settings."""
    set: dict[str, Any] = Field(default_factory=dict)
    baseline: str | list[str] | None = None
    """The variant that it is compared with, or several; by default the first. Its own name means none."""
    latex: str | None = None
    """Its name in the LaTeX tables, which is written there as it is."""
    published: dict[str, float] = Field(default_factory=dict)
    """Figures to print beside ours, by metric."""


class Study(Section):
    title: str | None = None
    base: dict[str, Any] = Field(default_factory=dict)
    grid: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_axes)] = Field(
        default_factory=dict
    )
    """Every combination of these values makes a row, for each variant."""
    variants: list[Variant] = Field(default_factory=list)
    seeds: Annotated[list[Seed], BeforeValidator(_counted), Field(min_length=1)] = Field(default=[0, 1, 2])
    folds: Annotated[int, Field(ge=1, le=100)] = 1
    """More than 1 cross-validates over the training and validation images."""
    protocol: Protocol = "vg"
    metrics: Annotated[list[str], Listed, Field(min_length=1)] = Field(default=["R@50", "mR@50"])
    predicate_metrics: Annotated[list[str], Listed, Field(min_length=1)] = Field(default=["R@100"])
    """The recalls that are shown for each predicate."""
    notes: list[str] = Field(default_factory=list)

    def rows(self) -> list["Row"]:
        """With variants, each point of the grid is a group of its own. Without, rows of one task are."""
        if prod(map(len, self.grid.values())) * max(1, len(self.variants)) * len(self.seeds) * self.folds > MAX_CELLS:
            raise UserError(f"the study has more than the limit of {MAX_CELLS:,} cells")
        points = [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]
        rows: list[Row] = []
        if not self.variants:
            first: dict[Any, str] = {}
            for point in points:
                baseline = first.setdefault(point.get("train.task"), describe(point))
                baselines: tuple[str, ...] = () if baseline == describe(point) else (baseline,)
                rows.append(Row(describe(point), point, baselines, describe(_without_task(point))))
        names = [variant.name or describe(flatten(variant.set)) for variant in self.variants]
        for point, (name, variant) in product(points, zip(names, self.variants, strict=True)):
            against = [variant.baseline] if isinstance(variant.baseline, str) else variant.baseline
            against = list(dict.fromkeys(names[:1] if against is None else against))
            if unknown := [own for own in against if own not in names]:
                raise UserError(f"the baseline {unknown[0]!r} is no variant; {suggestion(unknown[0], names)}")
            group, rest = (f" ({describe(own)})" if own else "" for own in (point, _without_task(point)))
            baselines = tuple(own + group for own in against if own != name)
            method, latex = (
                re.sub(_TASK_SUFFIX, "", name) + rest,
                variant.latex and variant.latex + to_latex(rest).replace("(", " (", 1),
            )
            rows.append(Row(name + group, point | flatten(variant.set), baselines, method, latex, variant.published))
        _check(rows, self.base)
        return rows


@dataclass(frozen=True)
class Row:
    name: str
    settings: dict[str, Any]
    baselines: tuple[str, ...]
    method: str
    """Its name without its task."""
    latex: str | None = None
    published: Mapping[str, float] = field(default_factory=dict)


def _without_task(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "train.task"}


def _check(rows: list[Row], base: dict[str, Any]) -> None:
    names = set()
    for row in rows:
        if row.name in names:
            raise UserError(f"two rows of the study are named {row.name!r}")
        names.add(row.name)
        if "train.seed" in row.settings | flatten(base):
            raise UserError("a study sets train.seed itself; use `seeds`")
        for key in row.settings:
            if key.startswith(("data.", "dask.", "detector.", "device", "eval.ks", "eval.zero_shot", "eval.top_n")):
                raise UserError(f"{key} cannot differ between rows, which are compared on the same triples")


def describe(settings: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return (
            "+".join(map(str, value)) or "none" if isinstance(value, list) else "null" if value is None else str(value)
        )

    return ", ".join(f"{key.removeprefix('train.')}={text(value)}" for key, value in settings.items()) or "base"


def parse_grid(axes: Iterable[str]) -> dict[str, list[Any]]:
    """["train.modules=[],[lam,lcm]"] to {"train.modules": [[], ["lam", "lcm"]]}."""
    grid: dict[str, list[Any]] = {}
    for axis in axes:
        key, equals, values = axis.partition("=")
        if not equals or not values.strip():
            raise UserError(f"--grid {axis}: write key=a,b such as train.head=imp,motifs")
        for name, more in parse_overrides([f"{key}=[{values}]"]).items():  # a repeated key adds its values
            grid[name] = [*grid.get(name, []), *(own for own in more if own not in grid.get(name, []))]
    return grid

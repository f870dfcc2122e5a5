"""A study: base settings, the variants that make its rows, seeds, and each row's baseline."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from sgg.errors import MAX_CELLS, UserError, suggestion
from sgg.settings.overrides import flatten, parse_overrides
from sgg.settings.sections import Listed, Protocol, Section, Seed


def _counted(seeds: Any) -> Any:
    """3 means the seeds 0, 1 and 2."""
    return list(range(min(int(seeds), MAX_CELLS + 1))) if str(seeds).strip().isdecimal() else seeds


def _axes(grid: Any) -> Any:
    return flatten(grid) if isinstance(grid, Mapping) else grid


class Variant(Section):
    name: str | None = None
    """By default, its settings."""
    set: dict[str, Any] = Field(default_factory=dict)
    baseline: str | None = None
    """The name of the variant that it is compared with; by default the first. Its own name means none."""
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
                rows.append(Row(describe(point), point, baseline, {}))
        names = [variant.name or describe(flatten(variant.set)) for variant in self.variants]
        for point, (name, variant) in product(points, zip(names, self.variants, strict=True)):
            if variant.baseline is not None and variant.baseline not in names:
                raise UserError(
                    f"the baseline {variant.baseline!r} is no variant; {suggestion(variant.baseline, names)}"
                )
            group = f" ({describe(point)})" if point else ""
            settings = point | flatten(variant.set)
            rows.append(Row(name + group, settings, (variant.baseline or names[0]) + group, variant.published))
        _check(rows, self.base)
        return rows


@dataclass(frozen=True)
class Row:
    name: str
    settings: dict[str, Any]
    baseline: str
    """Its own name, if it is compared with nothing."""
    published: Mapping[str, float]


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
    grid = {}
    for axis in axes:
        key, equals, values = axis.partition("=")
        if not equals or not values.strip():
            raise UserError(f"--grid {axis}: write key=a,b such as train.head=imp,motifs")
        grid.update(parse_overrides([f"{key}=[{values}]"]))
    return grid

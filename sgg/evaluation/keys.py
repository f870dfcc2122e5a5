"""The names of the metrics, and what each recall counts."""

from collections.abc import Sequence
from typing import NamedTuple

from sgg.errors import UserError
from sgg.evaluation.groups import GROUPS
from sgg.settings.sections import Protocol, Task

KS = (20, 50, 100)
OBJECT_METRICS: dict[Task, str] = {"sgcls": "object_accuracy", "sgdet": "mAP@50"}


class Recall(NamedTuple):
    k: int
    ranking: str = "constrained"
    """The list whose top k is searched: constrained, unconstrained, annotated (pairs only) or top{N}."""
    among: str = "all"
    """The annotated triples that count: all, zero-shot, or a group of predicates."""
    by_predicate: bool = False
    """Whether each predicate has its own recall, and these are averaged."""
    pooled: bool = False
    """Whether every triple weighs the same, rather than every image."""


def recall_metrics(
    task: Task, protocol: Protocol, ks: Sequence[int], top_n: Sequence[int]
) -> dict[str, tuple[Recall, ...]]:
    """Each key with the recalls that it is the harmonic mean of: one, or two for F."""
    if protocol == "vrd" and task != "predcls":
        raise UserError(f"VRD's protocol gives boxes and labels, so it scores predcls only; use protocol vg for {task}")
    if not ks or min([*ks, *top_n]) < 1:
        raise UserError(f"K is {list(ks)} and N is {list(top_n)}; give at least one K, and only numbers from 1")
    metrics: dict[str, tuple[Recall, ...]] = {}
    for k in ks:
        plain = Recall(k, pooled=protocol == "vrd")
        mean = plain._replace(by_predicate=True)
        for name, recall in {"R": plain, "mR": mean, "zR": plain._replace(among="zero-shot")}.items():
            metrics[f"{name}@{k}"] = (recall,)
            metrics[f"ng{name}@{k}"] = (recall._replace(ranking="unconstrained"),)
        if task != "sgdet":
            metrics[f"A@{k}"] = (Recall(k, "annotated", pooled=True),)
        metrics[f"F@{k}"] = (plain, mean)
        for group in GROUPS:
            metrics[f"{group}_mR@{k}"] = (mean._replace(among=group),)
        for n in top_n:
            metrics[f"top{n}_R@{k}"] = (plain._replace(ranking=f"top{n}"),)
            metrics[f"top{n}_mR@{k}"] = (mean._replace(ranking=f"top{n}"),)
    return metrics


def metric_names(task: Task, protocol: Protocol = "vg", ks: Sequence[int] = KS, top_n: Sequence[int] = ()) -> list[str]:
    """The keys of `Results.metrics` that are percentages, which leaves out its counts."""
    return [*recall_metrics(task, protocol, ks, top_n), *([OBJECT_METRICS[task]] if task in OBJECT_METRICS else [])]

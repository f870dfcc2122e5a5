"""The names of the metrics, and which annotated triples each recall counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sgg.errors import UserError
from sgg.settings.sections import Protocol
from sgg.structures.task import Task

KS = (20, 50, 100)
WEIGHTED = ("wmAP_rel", "wmAP_phr", "score_wtd")
"""Open Images' own metrics."""
GROUPS = ("head", "body", "tail")

_VG150 = {  # BGNN's partition (Li et al. 2021)
    name: group
    for group, names in enumerate(
        [
            "behind, has, in, near, of, on, wearing",
            "above, and, at, attached to, belonging to, carrying, for, hanging from, holding, in front of, looking at, "
            "over, parked on, riding, sitting on, standing on, under, walking on, watching, wears, with",
            "across, against, along, between, covered in, covering, eating, flying in, from, growing on, laying on, "
            "lying on, made of, mounted on, on back of, painted on, part of, playing, says, to, using, walking in",
        ]
    )
    for name in names.split(", ")
}
_ENDS = np.array([7, 28])  # of the head and the body, among 50


class Recall(NamedTuple):
    k: int
    ranking: str = "constrained"
    """The list whose top k is searched: constrained, unconstrained, annotated (pairs), top{N} or open-images."""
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
    if protocol == "vrd" and not task.gives_labels:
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
        if protocol == "open-images":
            metrics[f"R@{k}"] = (Recall(k, protocol, pooled=True),)
        if task.gives_boxes:
            metrics[f"A@{k}"] = (Recall(k, "annotated", pooled=True),)
        metrics[f"F@{k}"] = (*metrics[f"R@{k}"], mean)
        for group in GROUPS:
            metrics[f"{group}_mR@{k}"] = (mean._replace(among=group),)
        for n in top_n:
            metrics[f"top{n}_R@{k}"] = (plain._replace(ranking=f"top{n}"),)
            metrics[f"top{n}_mR@{k}"] = (mean._replace(ranking=f"top{n}"),)
    return metrics


def main_k(ks: Sequence[int]) -> int:
    """The K of charts and examples."""
    return 50 if 50 in ks else ks[0]


def metric_names(task: Task, protocol: Protocol = "vg", ks: Sequence[int] = KS, top_n: Sequence[int] = ()) -> list[str]:
    """The keys of `Results.metrics` that are percentages, which leaves out its counts."""
    weighted = WEIGHTED if protocol == "open-images" else ()
    return [*recall_metrics(task, protocol, ks, top_n), *weighted, *filter(None, [task.object_metric])]


def predicate_groups(predicates: tuple[str, ...], train_counts: np.ndarray) -> np.ndarray:
    """Each predicate's position in `GROUPS`.

    VG150's predicates keep the published partition. Others are cut in its proportions, among those that training has.
    """
    groups = np.full(len(predicates), GROUPS.index("tail"), np.int8)
    if set(predicates[1:]) <= set(_VG150) and len(predicates) > 1 + len(_VG150) / 2:
        groups[1:] = [_VG150[name] for name in predicates[1:]]
    else:
        ranked = sorted(np.flatnonzero(train_counts), key=lambda number: (-train_counts[number], predicates[number]))
        groups[ranked] = np.searchsorted(_ENDS * len(ranked), np.arange(len(ranked)) * len(_VG150), side="right")
    return groups

"""A 95% interval for the difference between two methods, from the variance over seeds and over images.

A run's figure varies with its seed, with the images that happen to be in the split, and with noise that belongs to
one seed on one image. That last part is in the spread over seeds and in the spread over images alike, so it is
estimated by itself and counted once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from sgg.errors import UserError, suggestion
from sgg.evaluation.results import Results, Tally


class Difference(NamedTuple):
    """The method minus the baseline, in points."""

    mean: float | None
    """None where the metric has nothing to measure."""
    low: float | None
    """None, like `high`, where either side has one seed, or the metric rests on one image."""
    high: float | None


def compare(
    method: Sequence[Results], baseline: Sequence[Results], metric: str, folds: bool = False, single_runs: bool = False
) -> Difference:
    """Each side has one result for each seed, all on the same images. Seeds count as independent, images as paired.

    With `folds`, each image also trained the models that scored the others. Where a difference comes from what the
    models made of those images, that counts its variance twice, so the images' term is doubled. With `single_runs`,
    a side with one result is taken as it is, and adds no variance over seeds.
    """
    runs = [*method, *baseline]
    if len({(run.truth_digest, run.task, run.protocol, run.zero_shot.tobytes()) for run in runs}) > 1:
        raise UserError(
            "these runs differ in annotations, split, task, protocol or zero-shot list; evaluate them alike"
        )
    for run in runs:
        if metric not in run.recalls:
            raise UserError(f"{metric} is no recall of these results; {suggestion(metric, run.recalls)}")
    tallies = [[run.tally(recall) for recall in run.recalls[metric]] for run in runs]
    images = np.unique(tallies[0][0].images)
    if not len(images):
        return Difference(None, None, None)
    values, influences = map(np.array, zip(*(_linearised(parts, images) for parts in tallies), strict=True))
    cut = len(method)
    difference = float(values[:cut].mean() - values[cut:].mean())
    if len(images) < 2 or (min(len(method), len(baseline)) < 2 and not single_runs):
        return Difference(difference, None, None)
    margin = _margin(np.split(values, [cut]), np.split(influences, [cut]), 2 if folds else 1)
    return Difference(difference, difference - margin, difference + margin)


def _margin(values: list[np.ndarray], influences: list[np.ndarray], overlap: float) -> float:
    """Half the interval. For each side, values: [seeds], influences: [seeds, images]."""
    seeds = np.array([len(side) for side in values])
    over_seeds = np.array([side.var(ddof=len(side) > 1) for side in values]) / seeds
    over_images = ((influences[0].mean(axis=0) - influences[1].mean(axis=0)) ** 2).sum()
    in_both = sum(side.var(axis=0, ddof=len(side) > 1).sum() / len(side) for side in influences)
    # The shared noise comes off the images' term. Taken off the seeds' and cut at zero, it gives 99% intervals.
    variance = over_seeds.sum() + overlap * max(over_images - in_both, 0)
    if variance == 0:
        return 0.0
    uncertainty = (over_seeds**2 / (seeds - 1).clip(min=1)).sum() / variance**2
    freedom = 1 / max(uncertainty, 1 / (influences[0].shape[1] - 1))  # Welch and Satterthwaite's
    return float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))


def _linearised(tallies: list[Tally], images: np.ndarray) -> tuple[float, np.ndarray]:
    """One run's metric, the harmonic mean of these recalls, and each image's part in its error."""
    values = np.array([tally.value for tally in tallies], float)
    if not values.all():  # nothing was hit, in any image
        return 0.0, np.zeros(len(images))
    harmonic = len(values) / (1 / values).sum()
    slopes = (harmonic / values) ** 2 / len(values)
    return harmonic, slopes @ np.stack([_influences(tally, images) for tally in tallies])


def _influences(tally: Tally, images: np.ndarray) -> np.ndarray:
    """[images], in points. Their squares add up to the recall's variance over images."""
    by_class = tally.by_class()
    alone = tally.shares == 1
    # A row pulls its class's recall towards itself, which the root undoes. A class with one image shows no spread
    # at all, so it is measured from the mean of all classes.
    centres = np.where(alone, by_class.sum() / tally.class_count, by_class[tally.classes])
    deviations = (tally.recalls - centres) / np.sqrt(np.where(alone, 1, 1 - tally.shares))
    parts = 100 * tally.shares * deviations / tally.class_count
    return np.bincount(tally.images, parts, images[-1] + 1)[images]

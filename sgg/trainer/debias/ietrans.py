"""IETrans: Zhang et al. 2022, "Fine-Grained Scene Graph Generation with Data Transfer"."""

import numpy as np

from sgg.settings.sections import Section, Share
from sgg.structures import ragged
from sgg.structures.boxes import intersection
from sgg.structures.scenes import Scenes
from sgg.trainer.interface.components import Debias
from sgg.trainer.interface.setup import TeacherScores, TrainingData


def internal_transfer(triples: np.ndarray, chances: np.ndarray, share: float) -> np.ndarray:
    """New predicates for [relations, 3] of two classes and a predicate, given the teacher's [relations, predicates]."""
    seen, triple_of, counts = np.unique(triples, axis=0, return_inverse=True, return_counts=True)
    predicates, by_triple, starts = seen[:, 2], np.argsort(triple_of, kind="stable"), ragged.offsets(counts)
    confusion = np.add.reduceat(chances[by_triple], starts[:-1])
    attraction = counts / np.bincount(triples[:, 2])[predicates]

    taker, donor = ragged.ordered_pairs(np.unique(seen[:, :2], axis=0, return_counts=True)[1]).T
    confused = confusion[taker, predicates[donor]] > confusion[taker, predicates[taker]]
    taker, donor = (own[confused & (attraction[donor] < attraction[taker])] for own in (taker, donor))
    rows, sizes = ragged.rows_of(starts, donor)
    pool, taker = by_triple[rows], np.repeat(taker, sizes)
    ranks = ragged.shuffled_ranks(taker, (1 - chances[pool, predicates[taker]].astype(np.float64)) / 2)
    claimed = ranks < np.floor(share * np.bincount(taker)[taker])
    pool, taker = pool[claimed], taker[claimed]

    won = ragged.shuffled_ranks(pool, 1 - attraction[taker]) == 0
    transferred = triples[:, 2].copy()
    transferred[pool[won]] = predicates[taker[won]]
    return transferred


class ExternalCandidates:
    """Unannotated pairs of overlapping boxes, with the best of the predicates that their classes were seen with."""

    def __init__(self, scenes: Scenes) -> None:
        self.scenes, self.classes = scenes, len(scenes.vocabulary.classes)
        self.seen = np.unique(scenes.triples.astype(np.int64), axis=0)
        self.keys = self.seen[:, :2] @ [self.classes, 1]

    def among(self, taught: TeacherScores) -> tuple[np.ndarray, np.ndarray]:
        """[candidates, 4] relations, and each one's probability of being background."""
        first, second = (self.scenes.box_offsets[taught.pairs[:, 0], None] + taught.pairs[:, 1:]).T
        keys = self.scenes.labels[first].astype(np.int64) * self.classes + self.scenes.labels[second]
        starts, ends = np.searchsorted(self.keys, [keys, keys + 1])
        offered = (ends > starts) & (intersection(self.scenes.boxes[first], self.scenes.boxes[second]) > 0)
        offered &= taught.probabilities[:, 1:].any(1)  # the teacher may have pruned a pair
        offered[taught.relation_rows] = False
        sizes, probabilities = (ends - starts)[offered], taught.probabilities[offered]
        cells = ragged.owners(sizes), self.seen[np.repeat(starts[offered], sizes) + ragged.positions(sizes), 2]
        allowed = np.zeros(probabilities.shape)
        allowed[cells] = probabilities[cells].clip(min=1e-30)
        background = probabilities[:, 0] / (probabilities[:, 0] + allowed.sum(1))
        return np.column_stack([taught.pairs[offered], allowed.argmax(1)]), background


class IeTrans(Debias):
    class Settings(Section):
        """IETrans: a plain model moves relations to more informative predicates, and labels unannotated pairs."""

        internal: Share = 0.7
        """The share of the relations with a more general predicate that each triple takes."""
        external: Share = 1.0
        """The share of the unannotated, overlapping pairs that get a predicate, the most likely related first."""
        frequent: Share = 0.3
        """No pair is added with a predicate in this top share."""

    needs_teacher = True
    allows_padding = True

    @classmethod
    def relabel_pairs(cls, settings: Settings, data: TrainingData) -> np.ndarray:
        scenes, counts = data.scenes, data.priors.predicate_counts[1:]
        chances, external, found = (
            np.zeros((len(scenes.relations), 1 + len(counts)), np.float32),
            ExternalCandidates(scenes),
            [],
        )
        for taught in data.teacher():
            foreground = taught.probabilities[taught.relation_rows, 1:]
            chances[taught.relations, 1:] = foreground / foreground.sum(1, keepdims=True).clip(min=1e-30)
            found.append(external.among(taught))
        transferred = internal_transfer(scenes.triples, chances, settings.internal)
        relations = np.column_stack([scenes.relation_images, scenes.relations[:, :2], transferred])

        added, background = map(np.concatenate, zip(*found, strict=True))
        added = added[np.argsort(background, kind="stable")[: int(settings.external * len(added))]]
        frequent = 1 + np.argsort(-counts, kind="stable")[: round(settings.frequent * len(counts))]
        return np.concatenate([relations, added[~np.isin(added[:, 3], frequent)]])

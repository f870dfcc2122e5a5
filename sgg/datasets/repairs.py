"""The repairs that real annotations need: boxes outside their image, and relations of an object to itself."""

from dataclasses import replace

import numpy as np

from sgg.datasets.summary import Changes
from sgg.structures import boxes, ragged
from sgg.structures.box_check import collapse
from sgg.structures.scenes import Scenes


def clip_boxes(scenes: Scenes, changes: Changes) -> Scenes:
    clipped = np.empty_like(scenes.boxes)
    changed, thin, far = np.zeros((3, len(clipped)), bool)
    for images, own in scenes.pieces():
        rows = slice(*scenes.box_offsets[[images[0], images[-1] + 1]])
        clipped[rows] = boxes.clip(own.boxes, own.sizes[own.box_images])
        changed[rows] = (clipped[rows] != own.boxes).any(axis=1)
        thin[rows] = changed[rows] & collapse(own.boxes, own.sizes[own.box_images])
        far[rows] = (np.abs(clipped[rows] - own.boxes) > 1).any(axis=1)

    def images_of(flags: np.ndarray) -> np.ndarray:
        return ragged.owners_of(scenes.box_offsets, np.flatnonzero(flags))

    changes.note_images("Boxes reversed or under a pixel wide, made one pixel wide", scenes.names, images_of(thin))
    changes.note_images("Boxes clipped to their image", scenes.names, images_of(far & ~thin))
    changes.note_images("Boxes clipped by at most a pixel", scenes.names, images_of(changed & ~far & ~thin))
    return replace(scenes, boxes=clipped)


def add_twins(scenes: Scenes, changes: Changes) -> Scenes:
    """Models never pair a box with itself, so such a relation's object becomes a copy, last in its image."""
    loops = np.flatnonzero(scenes.relations[:, 0] == scenes.relations[:, 1])
    if not len(loops):
        return scenes
    images = ragged.owners_of(scenes.relation_offsets, loops)
    changes.note_images("Relations of an object to itself, given a twin object", scenes.names, images)
    originals, twin = np.unique(scenes.box_offsets[images] + scenes.relations[loops, 0], return_inverse=True)
    homes = ragged.owners_of(scenes.box_offsets, originals)
    counts, added = scenes.box_counts, np.bincount(homes, minlength=len(scenes))
    relations = scenes.relations.copy()
    relations[loops, 1] = (counts[homes] + ragged.positions(added))[twin]
    rows = np.insert(np.arange(len(scenes.boxes)), scenes.box_offsets[homes + 1], originals)
    offsets = ragged.offsets(counts + added)
    return replace(
        scenes, box_offsets=offsets, boxes=scenes.boxes[rows], labels=scenes.labels[rows], relations=relations
    )

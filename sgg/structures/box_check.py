"""The one check that boxes are in the layout and the pixels that their format promises.

Real annotations have slips, which are clipped. Boxes in another layout or on another scale would be clipped into
nonsense, so they are refused, with the reading under which they would fit their images.
"""

from collections.abc import Callable

import numpy as np

from sgg.errors import UserError
from sgg.structures import ragged
from sgg.structures.scenes import SPLITS, Scenes

CORNERS, CORNER_AND_SIZE = "[x1, y1, x2, y2]", "[x, y, width, height]"
CENTRE_AND_SIZE, ROWS_AND_COLUMNS = "[centre x, centre y, width, height]", "[y1, y2, x1, x2]"
_TO_CORNERS: dict[str, np.ndarray] = {
    CORNERS: np.eye(4),
    CORNER_AND_SIZE: np.kron([[1, 1], [0, 1]], np.eye(2)),
    CENTRE_AND_SIZE: np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)),
    "[y1, x1, y2, x2]": np.eye(4)[[1, 0, 3, 2]],
    "[x1, x2, y1, y2]": np.eye(4)[[0, 2, 1, 3]],
    ROWS_AND_COLUMNS: np.eye(4)[[1, 3, 0, 2]],
}
_SCALES = {1: "as fractions of the image", 100: "in percent of the image", 1000: "on a scale of 0 to 1,000"}

_SLACK = 0.1
"""A box may reach beyond its image by this share of the image's sides."""
_SLIPS = 10
_UNKNOWN_SIDE = 1e7
_SAMPLE = 20_000
"""Images. A wrong layout shows in any sample, and this one keeps the memory flat."""


def reach_outside(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[n]: which of [n, 4] boxes reach far beyond their images, whose sizes are [n, 2]."""
    return ((boxes[:, :2] < -_SLACK * sizes) | (boxes[:, 2:] > (1 + _SLACK) * sizes)).any(axis=1)


def collapse(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[n]: which have less than a pixel of width or height inside their image."""
    return (np.minimum(boxes[:, 2:], sizes) < np.maximum(boxes[:, :2], 0) + 1).any(axis=1)


def _misfits(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    fractions = (boxes.max(axis=1) <= 2) & (sizes.max(axis=1) > 4)
    return reach_outside(boxes, sizes) | collapse(boxes, sizes) | fractions


def check_boxes(
    boxes: np.ndarray,
    sizes: np.ndarray,
    source: object,
    image_of: Callable[[int], str] | None = None,
    layout: str = CORNERS,
    slips: bool = True,
) -> None:
    """boxes: [n, 4] corners, read from `source` as `layout`. sizes: [n, 2] or [2], 0 where unknown.

    `image_of` names a row's image. Without `slips`, as for a detector's output, one reversed box is refused.
    """
    sizes = np.broadcast_to(np.where(np.asarray(sizes) > 0, sizes, _UNKNOWN_SIDE), (len(boxes), 2))
    wrong, count = _misfits(boxes, sizes), len(boxes)
    written = boxes @ np.linalg.inv(_TO_CORNERS[layout])
    fix = f"write them as {layout}, in the pixels of the whole photo"
    if scale := _unused_pixels(boxes, sizes):
        raise UserError(f"{source}: no box passes {scale:,} in far larger images, as if {_SCALES[scale]}; {fix}")
    if not (misfits := int(wrong.sum())):
        return
    likely, scale = _likely_reading(written, sizes, layout, allowed=misfits // 20)
    # Any box that is too large fits on some scale, so a scale is weaker evidence than a layout.
    explained = 2 * misfits > count if scale else misfits > count / 20 and misfits >= min(3, count / 2)
    if not (
        (likely and explained)
        or misfits > max(_SLIPS, count / 4)
        or np.count_nonzero((boxes[:, :2] >= sizes).any(axis=1)) > max(_SLIPS, count / 50)
        or (not slips and (boxes[:, 2:] < boxes[:, :2]).any())
        or (boxes.max() <= 2 < sizes.min() / 2)
        or (misfits == count > 1)
    ):
        return
    row = int(wrong.argmax())
    example = f"[{', '.join(f'{value:g}' for value in written[row].round(3) + 0)}]"
    example += f" in {image_of(row)}" if image_of else ""
    example += " ({:g} x {:g})".format(*sizes[row]) if sizes[row, 0] < _UNKNOWN_SIDE else ""
    if boxes.max() <= 2:
        problem = "all boxes lie within 2 pixels"
    else:
        problem = f"{misfits / count:.0%} of the boxes are reversed, under a pixel wide or far outside their image"
    cause = f"look like {likely} {_SCALES.get(scale, 'in pixels')}" if likely else "may be of a resized photo"
    raise UserError(f"{source}: {problem}, such as {example}; they {cause}, so {fix}")


def _likely_reading(written: np.ndarray, sizes: np.ndarray, layout: str, allowed: int) -> tuple[str | None, int]:
    """A layout and a scale, or 0 for pixels, under which the boxes fit their images."""
    scales = [scale for scale in _SCALES if scale == 1 or _fills(written.max(), scale, len(written))]
    for scale in 0, *scales:
        factors = np.tile(sizes, 2) / scale if scale else 1
        for other in dict.fromkeys([layout, *_TO_CORNERS]):
            if np.count_nonzero(_misfits(written @ _TO_CORNERS[other] * factors, sizes)) <= allowed:
                return other, scale
    return None, 0


def _fills(largest: float, scale: int, count: int) -> bool:
    """Whether so many boxes on this scale would end there. The more there are, the nearer one comes to the edge."""
    return bool(1 - np.clip(2 / count, 0.02, 0.4) <= largest / scale <= 1.005)


def _unused_pixels(boxes: np.ndarray, sizes: np.ndarray) -> int:
    """In large images, boxes on a scale fit. But they end at that scale on both axes, and none passes it."""
    longest = sizes.max(axis=1)
    for scale in 100, 1000:
        roomy = boxes[(longest > 1.25 * scale) & (longest < _UNKNOWN_SIDE)]
        count = len(np.unique(roomy[:1000], axis=0))
        if count >= 2 * _SLIPS and all(_fills(end, scale, count) for end in boxes[:, 2:].max(axis=0)):
            return scale
    return 0


def check_scenes(scenes: Scenes, source: object, layout: str = CORNERS) -> None:
    """All images together, and each sizeable split alone, since it may come from another tool."""
    splits = [images for images in map(scenes.images, SPLITS) if _SLIPS < len(images) < len(scenes)]
    for images in np.arange(len(scenes)), *splits:
        own = scenes.take(images[:: len(images) // _SAMPLE + 1])

        def image_of(row: int, own: Scenes = own) -> str:
            return own[int(ragged.owners_of(own.box_offsets, np.array(row)))].name

        check_boxes(own.boxes, own.sizes[own.box_images], source, image_of, layout)

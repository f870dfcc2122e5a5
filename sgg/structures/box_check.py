"""The one check that boxes are in the layout and the pixels that their format promises.

Real annotations have slips, which are clipped. Boxes in another layout or on another scale would be clipped into
nonsense, so they are refused, with the reading under which they would fit their images.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sgg.errors import UserError
from sgg.structures import ragged
from sgg.structures.boxes import pairwise_iou
from sgg.structures.scenes import SPLITS, Scene, Scenes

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
COMPARED_IMAGES, _COMPARED_BOXES = 100, 20


def reach_outside(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[n]: which of [n, 4] boxes reach far beyond their images, whose sizes are [n, 2]."""
    return ((boxes[:, :2] < -_SLACK * sizes) | (boxes[:, 2:] > (1 + _SLACK) * sizes)).any(axis=1)


def collapse(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[n]: which have less than a pixel of width or height inside their image."""
    return (np.minimum(boxes[:, 2:], sizes) < np.maximum(boxes[:, :2], 0) + 1).any(axis=1)


def _misfits(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    fractions = (boxes.max(axis=1) <= 2) & (sizes.max(axis=1) > 4)
    return reach_outside(boxes, sizes) | collapse(boxes, sizes) | fractions


def _overshoot(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[n]: the misfits, and all that pass their image by more than rounding does."""
    return _misfits(boxes, sizes) | ((boxes[:, :2] < -2) | (boxes[:, 2:] > sizes + 2)).any(axis=1)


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
    written = boxes @ np.linalg.inv(_TO_CORNERS[layout])
    fix = f"write them as {layout}, in the pixels of the whole photo"
    if scale := _unused_pixels(boxes, sizes):
        raise UserError(f"{source}: no box passes {scale:,} in far larger images, as if {_SCALES[scale]}; {fix}")
    if not (found := _refusal(boxes, written, sizes, layout, slips)):
        return
    wrong, likely, scale = found
    row = int(wrong.argmax())
    example = f"[{', '.join(f'{value:g}' for value in written[row].round(3) + 0)}]"
    example += f" in {image_of(row)}" if image_of else ""
    example += " ({:g} x {:g})".format(*sizes[row]) if sizes[row, 0] < _UNKNOWN_SIDE else ""
    if boxes.max() <= 2:
        problem = "all boxes lie within 2 pixels"
    else:
        problem = f"{wrong.mean():.0%} of the boxes are reversed, under a pixel wide or outside their image"
    cause = f"look like {likely} {_SCALES.get(scale, 'in pixels')}" if likely else "may be of a resized photo"
    raise UserError(f"{source}: {problem}, such as {example}; they {cause}, so {fix}")


def _refusal(
    boxes: np.ndarray, written: np.ndarray, sizes: np.ndarray, layout: str, slips: bool
) -> tuple[np.ndarray, str | None, int] | None:
    """The wrong boxes with their likely layout and scale, unless they are slips."""
    wrong, count = _misfits(boxes, sizes), len(boxes)
    if misfits := int(wrong.sum()):
        likely, scale = _likely_reading(written, sizes, layout, allowed=misfits // 20)
        # Any box that is too large fits on some scale, so a scale is weaker evidence than a layout.
        explained = 2 * misfits > count if scale else misfits > count / 20 and misfits >= min(3, count / 2)
        if (
            (likely and explained)
            or misfits > max(_SLIPS, count / 4)
            or np.count_nonzero((boxes[:, :2] >= sizes).any(axis=1)) > max(_SLIPS, count / 50)
            or (not slips and (boxes[:, 2:] < boxes[:, :2]).any())
            or (boxes.max() <= 2 < sizes.min() / 2)
            or (misfits == count > 1)
        ):
            return wrong, likely, scale
    # A file may be merged from those of several tools.
    fractions = wrong & (np.abs(written).max(axis=1, initial=0) <= 1) & (written % 1).any(axis=1)
    for part, share in (fractions, 0), ((boxes[:, 2:] < boxes[:, :2]).any(axis=1), 0.05):
        if part.sum() > max(_SLIPS, share * count):
            return part, *_likely_reading(written[part], sizes[part], layout, allowed=int(part.sum()) // 20)
    # Small boxes in another layout are only a little off.
    if (passing := _overshoot(boxes, sizes)).sum() > max(_SLIPS, count / 20):
        for other, to_corners in _TO_CORNERS.items():
            if _overshoot(written @ to_corners, sizes).sum() <= passing.sum() // 20:
                return passing, other, 0
    return None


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
    longest, ends = sizes.max(axis=1), boxes[:, 2:]
    for scale in 100, 1000:
        roomy = (longest > 1.15 * scale) & (longest < _UNKNOWN_SIDE)
        count = len(np.unique(boxes[roomy][:1000], axis=0))
        # Where the image itself ends near the scale, only a box that passes it says anything.
        telling = roomy[:, None] & ((sizes > 1.05 * scale) | (ends > sizes + 2))
        largest = (ends * telling).max(axis=0, initial=0)
        if count >= 2 * _SLIPS and all(_fills(end, scale, count) for end in (*largest, ends.max())):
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


class Compared(NamedTuple):
    boxes: np.ndarray
    """[n, 4] corners from a detector."""
    truth: Scene


def check_against(images: Sequence[Compared], source: object, layout: str = CORNERS) -> None:
    """Detections that fit their images are still refused, if another reading finds far more of the annotated boxes."""
    images = [own for own in images if len(own.boxes) and len(own.truth.boxes)]
    if sum(len(own.truth.boxes) for own in images) < _SLIPS:
        return

    def recall(read: Callable[[Compared], np.ndarray]) -> float:
        overlaps = [pairwise_iou(own.truth.boxes[:_COMPARED_BOXES], read(own)).max(axis=1) for own in images]
        return float(np.mean(np.concatenate(overlaps) >= 0.5))

    if (found := recall(lambda own: own.boxes)) < 0.5:
        best, cause = max((recall(read), cause) for cause, read in _readings(layout))
        if best > found + 0.3:
            problem = f"its boxes find {found:.0%} of the annotated ones, but {best:.0%} {cause}"
            raise UserError(f"{source}: {problem}; write them as {layout}, in the pixels of the whole photo")


def _readings(layout: str) -> Iterator[tuple[str, Callable[[Compared], np.ndarray]]]:
    for other, to_corners in _TO_CORNERS.items():
        matrix = np.linalg.inv(_TO_CORNERS[layout]) @ to_corners
        yield f"as {other}", partial(_converted, matrix, 0)
        for scale, name in _SCALES.items():
            yield f"as {other} {name}", partial(_converted, matrix, scale)
    for factor in 2 ** np.linspace(-3, 3, 49):
        yield f"at {factor:.2g} times their size, as if of a resized photo", partial(_converted, factor * np.eye(4), 0)


def _converted(matrix: np.ndarray, scale: int, image: Compared) -> np.ndarray:
    return image.boxes @ matrix * (np.tile(image.truth.size, 2) / scale if scale else 1)

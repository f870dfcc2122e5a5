"""Box encodings and spatial features. All of it stays in float32."""

import torch
from torch import Tensor, nn

from sgg.structures.boxes import area, intersection, iou, overlap
from sgg.trainer.layers.linear import Linear

BOX_ENCODING = 9
SPATIAL_FEATURES = 32


def sides(boxes: Tensor) -> Tensor:
    """Width and height, at least a pixel."""
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)


def pixels(boxes: Tensor) -> Tensor:
    """The area, at least 1, so that it can divide."""
    return area(boxes).clamp(min=1)


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_encoding(boxes: Tensor, sizes: Tensor) -> Tensor:
    """[n, 9]: size, centre, corners and area, as shares of the image."""
    size = sides(boxes) / sizes
    return torch.cat([size, centres(boxes) / sizes, boxes / sizes.repeat(1, 2), size[:, :1] * size[:, 1:]], dim=1)


def corners_within(boxes: Tensor, frames: Tensor) -> Tensor:
    """[n, 4]: corners measured from the frame's centre, in units of its sides."""
    return (boxes - centres(frames).repeat(1, 2)) / sides(frames).repeat(1, 2)


def spatial_features(subjects: Tensor, objects: Tensor, sizes: Tensor) -> Tensor:
    """[n, 32], of about unit scale: where both boxes are in the image, and how they lie to each other."""
    shared, subject_area, object_area = intersection(subjects, objects), *map(pixels, (subjects, objects))
    overlaps = torch.stack([shared / subject_area, shared / object_area, iou(subjects, objects)], dim=1)
    features = [
        4 * box_encoding(subjects, sizes)[:, :4] - 2,
        4 * box_encoding(objects, sizes)[:, :4] - 2,
        corners_within(objects, subjects).asinh(),
        corners_within(subjects, objects).asinh(),
        (8 * (objects - subjects) / sizes.repeat(1, 2)).asinh(),
        (16 * overlap(subjects, objects) / sizes).asinh(),
        (sides(objects) / sides(subjects)).log(),
        (sides(subjects)[:, :1] / sides(subjects)[:, 1:]).log(),
        (sides(objects)[:, :1] / sides(objects)[:, 1:]).log(),
        (object_area / subject_area).log()[:, None] / 2,
        4 * (centres(objects) - centres(subjects)) / sizes,
        2 * overlaps,
    ]
    return torch.cat(features, dim=1)


class BoxEmbedding(nn.Sequential):
    """A box's encoding, through two layers."""

    WIDTH = 128

    def __init__(self) -> None:
        super().__init__(Linear(BOX_ENCODING, 32), nn.LayerNorm(32), nn.ReLU(), Linear(32, self.WIDTH), nn.ReLU())

"""Averaging a feature map over boxes, at a cost that does not grow with their area."""

import torch
from torch import Tensor
from torch.nn import functional


class SummedAreas:
    """A summed-area table of maps [images, channels, height, width], each constant within its cells."""

    def __init__(self, maps: Tensor) -> None:
        values = maps.permute(0, 2, 3, 1).float()
        _, self.height, self.width, channels = values.shape
        self.means = values.mean((1, 2))
        # Sums of centred values stay small, which leaves float32's digits to their differences.
        sums = (values - self.means[:, None, None]).cumsum_(1).cumsum_(2)
        self.table = functional.pad(sums, (0, 0, 1, 0, 1, 0)).reshape(-1, channels)

    def pool(self, images: Tensor, boxes: Tensor, grid: int) -> Tensor:
        """Means over grid x grid parts of boxes [n, 4], given in the map's cells, as [n, grid * grid * channels]."""
        columns, column_weights = _taps(boxes[:, 0], boxes[:, 2], grid, self.width)
        rows, row_weights = _taps(boxes[:, 1], boxes[:, 3], grid, self.height)
        starts = (rows + images[:, None, None] * (self.height + 1)) * (self.width + 1)
        entries = starts[:, :, None, :, None] + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        entries, weights = entries.reshape(-1, 16), weights.reshape(-1, 16)
        if torch.compiler.is_exporting():  # ONNX has no bag of embeddings, and would loop over the boxes
            means = weights[:, None] @ self.table[entries]
        else:
            means = functional.embedding_bag(entries, self.table, per_sample_weights=weights, mode="sum")
        return means.view(boxes.shape[0], grid * grid, self.table.shape[1]).add_(self.means[images, None]).flatten(1)


def _taps(start: Tensor, end: Tensor, grid: int, cells: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the four entries of the table that give each part's mean, and their weights: [n, grid, 4]."""
    start, end = start.clamp(0, cells), end.clamp(0, cells)
    edges = torch.lerp(start[:, None], end[:, None], torch.linspace(0, 1, grid + 1, device=start.device))
    low, high = edges[:, :-1], edges[:, 1:]
    # Dividing by a tiny width would magnify rounding errors. A part narrower than a cell touches two cells at most,
    # so the interval of width 1 that takes the same share of each has exactly its mean.
    width = high - low
    cell = low.floor().clamp(max=cells - 1)
    low = torch.where(width < 1, cell + (high - cell - 1).clamp(min=0) / width.clamp(min=1e-12), low)
    width = width.clamp(min=1)
    ends = torch.stack([low, low + width], dim=-1)
    before = ends.floor().clamp(max=cells - 1)
    past = ends - before
    weights = torch.cat([1 - past, past], dim=-1) / width[..., None]
    weights[..., ::2].neg_()  # the sum up to the high end, less the sum up to the low end
    return torch.cat([before, before + 1], dim=-1).long(), weights

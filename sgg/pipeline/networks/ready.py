"""Ready detections and ready feature maps, as networks that look at no pixel."""

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from sgg.cache.features import FeatureShape
from sgg.errors import UserError
from sgg.pipeline.networks.interface import MapView, Network, NoPixels, Pixels
from sgg.pipeline.networks.maps import map_channels
from sgg.pipeline.networks.queries import QueryView
from sgg.settings.sections import ExtractSettings


class ReadyDetections(Network):
    """Its own feature is a single zero, so that a store with no backbone has the arrays of any other."""

    def __init__(self, classes: tuple[str, ...], settings: ExtractSettings) -> None:
        super().__init__(FeatureShape.pooled(1, settings.grid, classes), NoPixels())
        self.settings = settings

    def forward(self, pixels: Pixels) -> QueryView:
        # In float64, and by the factors that later undo it, so that a box comes back as it was given.
        scales = np.pad(pixels.scales.astype(np.float32), ((0, 0), (0, 2)), constant_values=1).astype(np.float64)
        found = [
            torch.tensor(
                scale * (np.empty((0, 6)) if own.detections is None else own.detections), device=self.mean.device
            )
            for own, scale in zip(pixels.ready, scales, strict=True)
        ]
        return QueryView.of(self.mean.new_zeros(len(found), 1, 1, 1), found, self.shape.logits, self.settings)


class ReadyMaps(Network):
    def __init__(self, channels: int, settings: ExtractSettings) -> None:
        super().__init__(FeatureShape.pooled(channels, settings.grid), NoPixels())

    def forward(self, pixels: Pixels) -> MapView:
        """Of one image, since maps differ in size."""
        [ready], (width, height) = pixels.ready, np.rint(1 / pixels.scales[0, :2]).astype(int).tolist()
        path = ready.feature_map
        assert path
        if (channels := map_channels(path, (width, height))) != self.shape.channels:
            raise UserError(
                f"{path} has {channels} channels, and other maps {self.shape.channels}; "
                "save each as [channels, height, width]"
            )
        values: Tensor
        if path.suffix == ".npy":
            values = torch.from_numpy(np.load(path).astype(np.float32))
        else:
            [values] = safetensors.torch.load_file(path).values()
        if not values.isfinite().all():
            raise UserError(f"{path} has values that are not finite")
        return MapView(values.reshape(1, *values.shape[-3:]).to(self.mean))

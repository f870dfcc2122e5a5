"""The classes that a user's own backbone or detector derives from, and how they become a `Network`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from sgg.cache.features import FeatureShape
from sgg.errors import UserError
from sgg.files.fingerprints import digest
from sgg.pipeline.networks.interface import MapView, Network, Pixels, Sizing, View
from sgg.pipeline.networks.queries import QueryView
from sgg.runtime.user_code import Source
from sgg.settings.sections import ExtractSettings
from sgg.structures.scenes import BACKGROUND, normal_name


class Backbone(nn.Module):
    """Built as `Class(weights)`, with the path of `extract.weights` or None. It is frozen, and in evaluation mode."""

    size: ClassVar[tuple[int, int]] = (224, 448)
    """The input's short side, and the most that its long side may be. `extract.size` scales both."""
    multiple: ClassVar[int] = 32
    """Each side is stretched to the nearest multiple of this."""
    pixel_mean: ClassVar[Sequence[float]] = (0, 0, 0)
    """Taken off RGB values from 0 to 1, which are then divided by `pixel_std`."""
    pixel_std: ClassVar[Sequence[float]] = (1, 1, 1)

    def feature_map(self, images: Tensor) -> Tensor:
        """[images, 3, height, width] to [images, channels, rows, columns], over the whole of each image."""
        raise NotImplementedError


class Detector(Backbone):
    """It needs `feature_map` only where there is no `extract.backbone`."""

    size = (800, 1333)
    classes: Sequence[str] = ()
    """The name of each label, from 0. `extract.classes` replaces them."""

    def detect(self, images: Tensor) -> Sequence[Mapping[str, Tensor]]:
        """For each image, as torchvision's do: `boxes` [n, 4] in the input's pixels, `labels` [n] and `scores` [n]."""
        raise NotImplementedError


def build(source: Source, weights: Path | None, detector: bool) -> Backbone:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # a layer that no file fills is then the same in every process
        return source.load(Detector if detector else Backbone)(weights).eval()


def state_digest(model: nn.Module) -> str:
    """Of its weights, wherever its code got them."""
    tensors = [own for own in model.state_dict().values() if isinstance(own, Tensor)]
    return digest(*(own.cpu().contiguous().flatten().view(torch.uint8).numpy() for own in tensors))


class CustomNetwork(Network):
    thread_safe = False  # a hook may keep its result in the module

    def __init__(self, name: str, model: Backbone, detects: bool, settings: ExtractSettings) -> None:
        sizing = Sizing(*model.size, patch=model.multiple).with_short(settings.size)
        mean, std = ([255 * value for value in values] for values in (model.pixel_mean, model.pixel_std))
        super().__init__(FeatureShape.pooled(1, settings.grid), sizing, mean, std)
        self.name, self.model, self.settings = name, model, settings
        self.gives_features = not (detects and settings.backbone)
        if self.gives_features and type(model).feature_map is Backbone.feature_map:
            raise UserError(f"{name} has no feature_map; write one" + ", or set extract.backbone" * detects)
        names = None
        if detects:
            if not (classes := getattr(model, "classes", ()) or settings.classes):
                raise UserError(f"{name} has no classes; set them in the class, or as extract.classes")
            names = BACKGROUND, *(normal_name(own or "-") for own in classes)
        width, height = sizing.resized((4, 3))
        with torch.no_grad():
            channels = self.feature_map(torch.zeros(1, 3, height, width)).shape[1]
        self.shape = FeatureShape.pooled(channels, settings.grid, names)

    def feature_map(self, images: Tensor) -> Tensor:
        if not self.gives_features:
            return images.new_zeros(len(images), 1, 1, 1)
        maps = self.model.feature_map(images)
        if not isinstance(maps, Tensor) or maps.ndim != 4 or maps.shape[3] > images.shape[3]:
            found = list(maps.shape) if isinstance(maps, Tensor) else type(maps).__name__
            raise UserError(f"{self.name}.feature_map gave {found}; return [images, channels, rows, columns]")
        return maps

    def forward(self, pixels: Pixels) -> View:
        images = self.normalize(pixels).contiguous()
        if not (self.shape.logits and isinstance(self.model, Detector)):
            return MapView(self.feature_map(images))
        found = [self._rows(own, images) for own in self.model.detect(images)]
        return QueryView.of(self.feature_map(images), found, self.shape.logits, self.settings)

    def _rows(self, found: Mapping[str, Tensor], images: Tensor) -> Tensor:
        keys = "boxes", "labels", "scores"
        if not (isinstance(found, Mapping) and found.keys() >= set(keys)):
            raise UserError(f"{self.name}.detect must give a dict of {', '.join(keys)} for each image")
        boxes, labels, scores = (torch.as_tensor(found[key]).to(images) for key in keys)
        boxes = boxes if boxes.numel() else boxes.view(0, 4)
        if boxes.shape != (len(labels), 4) or scores.shape != labels.shape:
            raise UserError(f"{self.name}.detect gave boxes of {list(boxes.shape)}; return [n, 4], with n of the rest")
        for wrong, problem in (
            ((labels < 0) | (labels >= self.shape.logits - 1), f"a label outside its {self.shape.logits - 1} classes"),
            ((scores < 0) | (scores > 1), "a score outside 0 to 1"),
            (boxes[:, 2:] < boxes[:, :2], "a box that is not [x1, y1, x2, y2]"),
            ((boxes.abs() <= 1).all() & (boxes > 0), "boxes from 0 to 1, not in the input's pixels"),
        ):
            if wrong.any():
                raise UserError(f"{self.name}.detect gave {problem}")
        return torch.column_stack([boxes, scores, labels + 1])

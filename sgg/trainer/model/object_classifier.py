"""Object labels before any context: the detector's, or a classifier's on the cached features."""

import torch
from torch import Tensor, nn

from sgg.errors import UserError
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear


class ObjectClassifier(nn.Module):
    columns: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        assert setup.features
        features, vocabulary = setup.features, setup.priors.vocabulary
        columns = features.columns(vocabulary)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        unknown = [name for name, column in zip(vocabulary.classes[1:], columns[1:], strict=True) if column < 0]
        self.same_classes = not unknown
        self.classifier = None
        if setup.learns_labels:
            self.classifier = nn.Sequential(
                Linear(features.roi + features.logits, setup.width),
                nn.ReLU(True),
                nn.Dropout(setup.train.dropout),
                Linear(setup.width, setup.classes),
            )
        elif unknown:
            raise UserError(
                f"train.labels is detector, but extract.detector does not score {len(unknown)} of the classes, "
                f"such as {unknown[0]!r}; set train.labels=learned"
            )

    def forward(self, roi: Tensor, detector_logits: Tensor | None) -> Tensor:
        """[objects, classes] float32 logits. A detector that knows every class is the classifier's starting point."""
        logits = roi.new_zeros(())
        if detector_logits is not None:
            roi = torch.cat([roi, 4 * detector_logits.softmax(1)], dim=1)
            if self.same_classes:
                logits = detector_logits.index_select(1, self.columns)
        return logits if self.classifier is None else logits + self.classifier(roi).float()

    def class_boxes(self, boxes: Tensor, detector_boxes: Tensor | None) -> Tensor:
        """[objects, classes, 4]: the detector's box for each class that it knows, else the detection's own."""
        own = boxes[:, None].expand(-1, len(self.columns), -1)
        if detector_boxes is None:
            return own
        theirs = detector_boxes.unflatten(1, (-1, 4)).index_select(1, self.columns.clamp(min=0))
        return torch.where(self.columns[:, None] > 0, theirs, own)

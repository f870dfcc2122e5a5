"""The three tasks. Everything that differs between them follows from these properties."""

from enum import StrEnum
from typing import Literal

BoxKind = Literal["annotated", "detected"]


class Task(StrEnum):
    PREDCLS = "predcls"
    SGCLS = "sgcls"
    SGDET = "sgdet"

    @property
    def gives_labels(self) -> bool:
        return self is Task.PREDCLS

    @property
    def gives_boxes(self) -> bool:
        return self is not Task.SGDET

    @property
    def box_kind(self) -> BoxKind:
        return "annotated" if self.gives_boxes else "detected"

    @property
    def object_metric(self) -> str | None:
        """The key of the metric for what the task leaves to predict about objects."""
        return None if self.gives_labels else "object_accuracy" if self.gives_boxes else "mAP@50"

    @property
    def heading(self) -> str:
        """As papers spell it."""
        return "PredCls" if self.gives_labels else "SGCls" if self.gives_boxes else "SGDet"

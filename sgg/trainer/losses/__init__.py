"""Predicate losses."""

from typing import TYPE_CHECKING

from sgg.trainer.registry import Registry

if TYPE_CHECKING:
    from sgg.trainer.interface.components import Loss

LOSSES: "Registry[Loss]" = Registry(
    __name__,
    {
        "cross-entropy": "softmax:CrossEntropy",
        "multi-label": "softmax:MultiLabel",
        "focal": "softmax:Focal",
    },
)

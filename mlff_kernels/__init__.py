"""Fused PyTorch operators for multi-layer feature fusion and margin losses."""

from . import reference
from .backends import available_backends
from .nn import MarginLoss, SubspaceFusion
from .ops.fusion import subspace_fuse
from .ops.margin import margin_loss, mlff_loss
from .ops.ranking import top_classes
from .ops.rows import center_weights

__all__ = [
    "MarginLoss",
    "SubspaceFusion",
    "available_backends",
    "center_weights",
    "margin_loss",
    "mlff_loss",
    "reference",
    "subspace_fuse",
    "top_classes",
]

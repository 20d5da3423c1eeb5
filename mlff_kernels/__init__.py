"""Fused PyTorch operators for multi-layer feature fusion and margin losses."""

import importlib.metadata

from . import reference
from .backends import available_backends
from .nn import MarginLoss, SubspaceFusion
from .ops.center_weights.op import center_weights
from .ops.margin_loss.op import margin_loss, mlff_loss
from .ops.subspace_fuse.op import subspace_fuse
from .ops.top_classes.op import top_classes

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

try:
    __version__ = importlib.metadata.version("mlff")
except importlib.metadata.PackageNotFoundError:  # a source folder that was never installed
    __version__ = "unknown"

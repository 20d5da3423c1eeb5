"""Fused PyTorch operators for multi-layer feature fusion."""

from . import reference
from .backends import available_backends
from .nn import SubspaceFusion
from .ops.fusion import subspace_fuse

__all__ = ["SubspaceFusion", "available_backends", "reference", "subspace_fuse"]

"""The memory layouts that launchers can rely on."""

import torch
from torch import Tensor


def is_column_major(matrix: Tensor) -> bool:
    return not matrix.is_contiguous() and matrix.stride() == (1, matrix.shape[0])


def dense_matrix(matrix: Tensor) -> Tensor:
    """Row-major or column-major. A transposed weight is common, and too costly to copy."""
    return matrix if matrix.is_contiguous() or is_column_major(matrix) else matrix.contiguous()


def empty_dense(like: Tensor) -> Tensor:
    return torch.empty_like(like, memory_format=torch.contiguous_format)


def empty_matrix(like: Tensor) -> Tensor:
    """Uninitialised, in the layout of dense_matrix(like)."""
    return torch.empty_like(like) if is_column_major(like) else empty_dense(like)

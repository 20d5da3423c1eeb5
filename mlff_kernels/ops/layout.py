"""The memory layouts that back ends can rely on, and how they cut work into blocks."""

import torch
from torch import Tensor

# Values in one temporary of the `torch` back end. A GPU needs larger ones to hide its launches.
CPU_BLOCK_VALUES, GPU_BLOCK_VALUES = 1 << 20, 1 << 23


def is_column_major(matrix: Tensor) -> bool:
    return not matrix.is_contiguous() and matrix.stride() == (1, matrix.shape[0])


def dense_matrix(matrix: Tensor) -> Tensor:
    """Row-major or column-major. A transposed weight is common, and too costly to copy."""
    return matrix if matrix.is_contiguous() or is_column_major(matrix) else matrix.contiguous()


def all_dense(*tensors: Tensor | None) -> bool:
    for tensor in tensors:  # noqa: SIM110, as a generator would take twice as long
        if tensor is not None and not tensor.is_contiguous():
            return False
    return True


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def empty_dense(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(like, dtype=dtype, memory_format=torch.contiguous_format)


def empty_matrix(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Uninitialised, in the layout of dense_matrix(like)."""
    keeps_layout = like.is_contiguous() or is_column_major(like)
    return torch.empty_like(like, dtype=dtype) if keeps_layout else empty_dense(like, dtype)


def cdiv(a: int, b: int) -> int:
    return -(-a // b)  # triton.cdiv is wrapped for use in kernels, and costs a microsecond


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def block_size(like: Tensor, values_each: int) -> int:
    """How many items of so many values make a block on this tensor's device."""
    return max(1, (CPU_BLOCK_VALUES if like.is_cpu else GPU_BLOCK_VALUES) // max(values_each, 1))


def blocks(count: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]

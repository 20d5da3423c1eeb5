"""Plain matrix products by PyTorch, so cuBLAS on a GPU. Autocast leaves `out=` calls alone."""

import torch
from torch import Tensor


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """a @ b in their dtype."""
    return torch.mm(a, b, out=a.new_empty((a.shape[0], b.shape[1])))


def multiply_into(out: Tensor, a: Tensor, b: Tensor, *, add: bool = False) -> None:
    """out = a @ b or, with `add`, out += a @ b, on any device. The product has a's dtype."""
    if out.dtype is not a.dtype:
        (out.add_ if add else out.copy_)(multiply(a, b))
    elif add:
        torch.addmm(out, a, b, out=out)
    else:
        torch.mm(a, b, out=out)


def multiply_widening(out: Tensor, a: Tensor, b: Tensor, *, add: bool = False) -> None:
    """The same in one launch, with no rounding between half-precision factors and a float32 `out`.

    PyTorch has that on NVIDIA GPUs. On the CPU, where Triton's interpreter runs, it is imitated.
    """
    if out.dtype is a.dtype or out.dtype is not torch.float32:
        multiply_into(out, a, b, add=add)
    elif out.is_cpu:
        multiply_into(out, a.float(), b.float(), add=add)
    elif add:
        torch.addmm(out, a, b, out_dtype=out.dtype, out=out)
    elif out.is_contiguous():
        torch.mm(a, b, out_dtype=out.dtype, out=out)
    else:
        torch.mm(b.T, a.T, out_dtype=out.dtype, out=out.T)


def sum_into(out: Tensor, parts: Tensor) -> None:
    """out = parts.sum(0), rounded once."""
    if out.dtype is parts.dtype:
        torch.sum(parts, 0, out=out)
    else:
        out.copy_(parts.sum(0))

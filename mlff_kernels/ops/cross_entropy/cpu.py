"""Launches csrc/cpu/cross_entropy.h."""

from torch import Tensor

from ... import native
from ...native import DTYPE_CODES, run_on_cpu
from ...reference import LossOptions

REDUCTIONS = {"none": 0, "sum": 1, "mean": 2}  # as Reduction in csrc/common/cross_entropy_call.h


def forward(
    target: Tensor, lse: Tensor, labels: Tensor, rows_each: int, options: LossOptions
) -> tuple[Tensor, Tensor]:
    """The loss, and its slopes [2, R] along `target` and `lse`."""
    scale, margin, kind, reduction, ignore_index = options
    samples = labels.shape[0]
    loss = target.new_empty((samples,) if reduction == "none" else ())
    slopes = target.new_empty((2, samples * rows_each))
    tensors = target.contiguous(), lse.contiguous(), labels.contiguous(), loss, slopes
    choices = kind == "arc", REDUCTIONS[reduction], ignore_index
    sizes = samples, rows_each, DTYPE_CODES[target.dtype], *choices
    run_on_cpu(native.cpu.cross_entropy, tensors, sizes, scale, margin)
    return loss, slopes

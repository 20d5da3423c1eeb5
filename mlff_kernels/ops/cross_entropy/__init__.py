"""The losses' last step: from two numbers a row to the loss."""

from torch import Tensor

from ... import reference
from ...reference import LossOptions
from ..dispatch import can_use_helper
from .function import CrossEntropy


def cross_entropy(
    target: Tensor, lse: Tensor, labels: Tensor, rows_each: int, options: LossOptions, backend: str
) -> Tensor:
    """`reference.loss_from_scores`. `backend` is that of the operator that gave the scores."""
    if can_use_helper(backend, target, lse, labels):
        return CrossEntropy.apply(target, lse, labels, rows_each, options)
    return reference.loss_from_scores(target, lse, labels, rows_each, options)

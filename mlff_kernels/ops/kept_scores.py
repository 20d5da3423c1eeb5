"""Where blocks of scores wait for the backward pass. For the CPU: csrc/cpu/kept_scores.h."""

import torch
from torch import Tensor

from .layout import cdiv, empty_dense
from .loss_steps import Inputs, Needs


class KeptScores:
    """Room for the scores of the first blocks of classes: in the class weights' gradient, which has
    to exist anyway, and then in at most `budget` spare bytes.

    In the gradient, a block's scores never start before its own rows. So a backward pass that goes
    through the classes in order has read whatever it overwrites.
    """

    def __init__(
        self, inputs: Inputs, needs: Needs, block_classes: int, dtype: torch.dtype, budget: int
    ) -> None:
        class_weight = inputs.class_weight
        classes, d = class_weight.shape
        wanted = cdiv(classes, block_classes) if needs.scores else 0
        self.size = inputs.features.shape[0] * inputs.levels * block_classes  # values in a block
        own_rows = cdiv(block_classes * d * class_weight.itemsize, dtype.itemsize)
        self.free_step = max(self.size, own_rows)
        self.gradient = empty_dense(class_weight) if needs.needs_class_weight else None
        self.free, self.free_blocks = None, 0
        if self.gradient is not None and self.gradient.nbytes >= self.size * dtype.itemsize:
            values = self.gradient.nbytes // dtype.itemsize
            self.free = (
                self.gradient.view(-1).view(torch.uint8)[: values * dtype.itemsize].view(dtype)
            )
            self.free_blocks = min(wanted, (values - self.size) // self.free_step + 1)
        spare_blocks = min(wanted - self.free_blocks, budget // (self.size * dtype.itemsize))
        self.spare = class_weight.new_empty(spare_blocks * self.size, dtype=dtype)
        self.blocks = self.free_blocks + spare_blocks

    def block(self, index: int) -> Tensor | None:
        """The memory of a block that is kept."""
        if self.free is not None and index < self.free_blocks:
            return self.free[index * self.free_step :][: self.size]
        if index < self.blocks:
            return self.spare[(index - self.free_blocks) * self.size :][: self.size]
        return None

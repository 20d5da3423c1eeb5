"""center_weights in Triton. It is bound by memory, and one tiling serves."""

import triton
import triton.language as tl
from torch import Tensor

from ..layout import cdiv
from ..triton_features import ROWS, feature_gradients, measure, row_tiling
from ..triton_launch import launch
from .op import Gradients, Inputs, Problem


def candidates(problem: Problem) -> list[int]:
    return [0]


@triton.jit(do_not_specialize=["count"])
def weights_kernel(
    features: tl.tensor,
    center: tl.tensor,
    weights: tl.tensor,
    count: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    _, _, dw = measure(features + row * d, center + row * 0, row < count, d, WIDTH)
    tl.store(weights + row, dw, row < count)


def forward(inputs: Inputs, weights: Tensor, *, tiling: int) -> None:
    count, d = weights.numel(), len(inputs.center)
    launch(
        weights_kernel,
        weights,
        cdiv(count, ROWS),
        features=inputs.features,
        center=inputs.center,
        weights=weights,
        count=count,
        d=d,
        **row_tiling(d),
    )


def backward(inputs: Inputs, grad: Tensor, gradients: Gradients, *, tiling: int) -> None:
    feature_gradients(
        features=inputs.features,
        center=inputs.center,
        levels=1,
        grad_units=None,
        grad_dw=grad,
        unit=None,
        grad_features=gradients.features,
        grad_center=gradients.center,
    )

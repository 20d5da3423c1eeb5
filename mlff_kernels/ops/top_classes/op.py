"""top_classes: the best classes for each sample, without storing a score for every class.

A back end has `forward(inputs, dtype, scores, classes)`. It gets contiguous tensors and a bounded
number of samples, multiplies in `dtype`, and fills the two outputs. There is no gradient.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import reference
from ...backends import choose_backend
from ...checks import autocast_dtype, check_scored, check_tensor
from .. import choosing
from ..dispatch import check_launch, needs_reference, raw_operator
from ..layout import blocks, dense, power_of_two
from ..routes import Operator, Sample, draw, ragged, sample_size

OPERATOR = Operator("top_classes", ("cpu", "triton", "torch", "reference"))
BLOCK_SAMPLES = 1024
BLOCK_CANDIDATES = 1 << 16  # samples × k; the CPU kernel keeps twice as many for each thread
SAMPLE_VALUES = 1 << 22


class Inputs(NamedTuple):
    features: Tensor
    center: Tensor | None
    class_weight: Tensor


def top_classes(
    features: Tensor,
    class_weight: Tensor,
    k: int = 1,
    *,
    decision_center: Tensor | None = None,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """The k best classes for each sample, in bounded memory. There is no gradient.

    Args:
        features: [B, d], scored by cosine; or [B, n+1, d] with a `decision_center`.
        class_weight: [C, d].
        k: from 1 to C.
        decision_center: [d]. If given, the scores are those of decision fusion, equation 5.
        backend: "auto", "cpu", "triton", "torch" or "reference".

    Returns:
        Scores [B, k] in falling order, in float32 or float64; and their classes [B, k].
    """
    check_tensor("features", features)
    inputs, cast = Inputs(features, decision_center, class_weight), autocast_dtype(features)
    _check_inputs(inputs, k, mixed=cast is not None)
    k, dtype = int(k), cast or features.dtype
    backend = choose_backend(backend, features.device, dtype, OPERATOR.backends)
    if backend == "reference" or not features.numel() or needs_reference(*inputs):
        center = None if decision_center is None else decision_center.detach()
        return reference.top_classes(
            features.detach(), class_weight.detach(), k, decision_center=center
        )
    with torch.no_grad():
        return raw_forward(inputs, k, dtype, backend)


def _check_inputs(inputs: Inputs, k: int, mixed: bool) -> None:
    check_scored(*inputs, mixed)
    classes = inputs.class_weight.shape[0]
    if not isinstance(k, (int, Integral)) or not 1 <= k <= classes:
        raise ValueError(f"k: got {k!r}, expected 1 to {classes}, the number of classes")


def _check(inputs: Inputs, k: int, dtype: torch.dtype, backend: str) -> None:
    _check_inputs(inputs, k, mixed=True)
    check_launch(backend, OPERATOR.backends, dtype, inputs.features, inputs.class_weight)


def _allocate(inputs: Inputs, k: int, dtype: torch.dtype, backend: str) -> tuple[Tensor, Tensor]:
    features = inputs.features
    shape = features.shape[0], k
    scores = features.new_empty(shape, dtype=reference.widened(dtype))
    return scores, features.new_empty(shape, dtype=torch.int64)


def _rank(kernels: Any, inputs: Inputs, k: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    scores, classes = _allocate(inputs, k, dtype, "auto")
    samples, step = scores.shape[0], min(BLOCK_SAMPLES, max(16, BLOCK_CANDIDATES // k))
    if samples <= step:
        kernels.forward(inputs, dtype, scores, classes)
        return scores, classes
    for block in blocks(samples, step):
        part = inputs._replace(features=inputs.features[block])
        kernels.forward(part, dtype, scores[block], classes[block])
    return scores, classes


@raw_operator("top_classes", 2, _check, _allocate)
def raw_forward(inputs: Inputs, k: int, dtype: torch.dtype, backend: str) -> tuple[Tensor, Tensor]:
    features, center, class_weight = inputs
    inputs = Inputs(features.contiguous(), dense(center), class_weight.contiguous())
    return choosing.run(
        OPERATOR,
        backend,
        features,
        lambda: Problem.of(inputs, k, dtype),
        lambda kernels: _rank(kernels, inputs, k, dtype),
    )


class Problem(NamedTuple):
    samples: int
    levels: tuple[int, ...]  # empty without a centre
    d: int
    classes: int
    k: int
    dtype: torch.dtype
    input_dtypes: tuple[torch.dtype, ...]

    @classmethod
    def of(cls, inputs: Inputs, k: int, dtype: torch.dtype) -> "Problem":
        (samples, *levels, d), classes = inputs.features.shape, inputs.class_weight.shape[0]
        samples = sample_size(samples, 1, BLOCK_SAMPLES)
        classes = sample_size(classes, d, SAMPLE_VALUES)
        dtypes = tuple(dtype if x is None else x.dtype for x in inputs)
        return cls(samples, tuple(levels), d, classes, min(power_of_two(k), 128), dtype, dtypes)

    def sample(self, generator: torch.Generator) -> Sample:
        features_dtype, center_dtype, weight_dtype = self.input_dtypes
        inputs = Inputs(
            draw(generator, features_dtype, ragged(self.samples), *self.levels, self.d),
            draw(generator, center_dtype, self.d, std=0.3) if self.levels else None,
            draw(generator, weight_dtype, max(self.k, ragged(self.classes)), self.d),
        )
        rows = reference.ranked_rows(inputs.features, inputs.center).float()

        def run(kernels: Any, dtype: torch.dtype) -> Sequence[Tensor | None]:
            scores, classes = _rank(kernels, inputs, self.k, dtype)
            # Rounding may swap two classes, so they are judged by their scores.
            ends = classes[:, 0], classes[:, -1]
            named = inputs.class_weight[torch.stack(ends).clamp(0, len(inputs.class_weight) - 1)]
            return [scores, (rows * reference.normalize(named.float())).sum(-1)]

        return run

"""The losses in three steps, which each back end has, and what passes between them.

`score(inputs, options, needs) -> (summaries, kept)` multiplies the features by the class weights.
A sample has a row of scores for each feature and, with a centre, a last one for DF, which is summed
from the others. `summaries` is [parts, B, rows, 5]; for a part of the classes, a row's has

    target   its own class's score, or 0 if that class is not in the part
    peak     the largest logit of the other classes, or the lowest finite number
    mass     Σ exp(logit − peak) over the other classes
    moment   Σ exp(logit − peak)·score over them, if there are terms
    total    Σ loss weight·score over them, if labels are smoothed

`finish(summaries, targets, options, results)` applies the margin, and fills `Results`.

`gradients(inputs, options, needs, kept, slopes, upstream)` returns those of the features, the
centre and the class weights. It uses up `kept`, which is whatever `score` left for it.

Class shards exchange only what passes between the steps. Tensors are contiguous. All but the
features, centre, class weights and labels are float32, or float64 if the products are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..margins import Outside
from ..reference import widened
from . import choosing
from .routes import Operator, Sample, draw, ragged, sample_size

OPERATOR = Operator("margin_loss", ("cpu", "triton", "torch", "reference"))
SUMMARY_FIELDS, SLOPE_FIELDS, TERM_FIELDS = 5, 4, 4
SAMPLE_FEATURE_VALUES, SAMPLE_WEIGHT_VALUES, SAMPLE_SCORES = 3 << 19, 1 << 22, 1 << 24


class Inputs(NamedTuple):
    features: Tensor  # [B, d] or, with a centre, [B, n+1, d]
    center: Tensor | None  # [d], or [B, d] if the samples come from several processes
    class_weight: Tensor
    terms: Tensor | None  # [B, 4]: each sample's scale, multiplier, angle and shift
    labels: Tensor
    loss_weight: Tensor | None

    @property
    def levels(self) -> int:
        return 1 if self.center is None else self.features.shape[1]

    @property
    def rows_each(self) -> int:
        return 1 if self.center is None else self.features.shape[1] + 1


class Options(NamedTuple):
    # These four serve where there are no terms.
    scale: float
    multiplier: float
    angle: float
    shift: float
    outside: int
    smoothing: float
    reduction: str
    ignore_index: int
    dtype: torch.dtype  # of the products
    score_budget: int
    backend: str


class Needs(NamedTuple):
    """The inputs that get a gradient."""

    needs_features: bool
    needs_center: bool
    needs_class_weight: bool
    needs_terms: bool

    @property
    def rows(self) -> bool:
        return self.needs_features or self.needs_center

    @property
    def scores(self) -> bool:
        return self.needs_features or self.needs_center or self.needs_class_weight


class Targets(NamedTuple):
    """What the last step knows of its samples, and of the classes of all shards."""

    labels: Tensor
    terms: Tensor | None
    loss_weight: Tensor | None
    classes: int
    levels: int

    @classmethod
    def of(cls, inputs: Inputs) -> "Targets":
        classes = inputs.class_weight.shape[0]
        return cls(inputs.labels, inputs.terms, inputs.loss_weight, classes, inputs.levels)


class Results(NamedTuple):
    loss: Tensor
    # [B, rows, 4]: the log-sum-exp of a row's other logits; the loss's slopes along its target,
    # that log-sum-exp and its total
    slopes: Tensor
    term_slopes: Tensor | None  # [B, 4]


def allocate_results(inputs: Inputs, options: Options, needs: Needs) -> Results:
    samples, dtype = inputs.features.shape[0], widened(options.dtype)
    loss = inputs.features.new_empty(samples if options.reduction == "none" else (), dtype=dtype)
    return Results(
        loss,
        loss.new_empty(samples, inputs.rows_each, SLOPE_FIELDS),
        loss.new_empty(samples, TERM_FIELDS) if needs.needs_terms else None,
    )


def merged(summaries: Tensor) -> Tensor:
    """[parts, ..., 5] -> [1, ..., 5]."""
    if len(summaries) == 1:
        return summaries
    target, peak, mass, moment, total = summaries.unbind(-1)
    top = peak.amax(0)
    shrink = (peak - top).exp_()
    sums = target.sum(0), top, (mass * shrink).sum(0), (moment * shrink).sum(0), total.sum(0)
    return torch.stack(sums, -1)[None]


def run(inputs: Inputs, options: Options, needs: Needs, body: Any) -> Any:
    """Calls `body` with the functions of the back end that serves these inputs."""
    return choosing.run(
        OPERATOR,
        options.backend,
        inputs.features,
        lambda: Problem.of(inputs, options, needs),
        body,
    )


# What `score` keeps hangs on the storage of the slopes, which autograd saves. So it is freed with
# them, by activation checkpointing too, and neither autograd nor the compiler sees a saved tensor
# change, or a second owner of the gradient. Whoever does not find it scores again.


def leave_kept(slopes: Tensor, kernels: Any, kept: object) -> None:
    vars(slopes.untyped_storage())["kept_scores"] = kernels, kept


def take_kept(slopes: Tensor, kernels: Any) -> Any:
    """What these kernels left, or None. Either way, nothing is left afterwards."""
    owner, kept = vars(slopes.untyped_storage()).pop("kept_scores", (None, None))
    return kept if owner is kernels else None


def gradients(
    inputs: Inputs, options: Options, needs: Needs, holder: Tensor, slopes: Tensor, upstream: Tensor
) -> tuple[Tensor | None, ...]:
    """The backward pass. `holder` is the tensor that `leave_kept` was given."""

    def body(kernels: Any) -> tuple[Tensor | None, ...]:
        kept = take_kept(holder, kernels) or kernels.score(inputs, options, needs)[1]
        return kernels.gradients(inputs, options, needs, kept, slopes, upstream)

    return run(inputs, options, needs, body) if needs.scores else (None, None, None)


def term_gradient(term_slopes: Tensor | None, upstream: Tensor) -> Tensor | None:
    return None if term_slopes is None else term_slopes * upstream.reshape(-1, 1)


class Problem(NamedTuple):
    samples: int
    levels: tuple[int, ...]  # empty without a centre
    d: int
    classes: int
    dtype: torch.dtype
    input_dtypes: tuple[torch.dtype, ...]
    own_centers: bool
    terms: bool
    loss_weight: bool
    smoothing: bool
    outside: int
    needs: Needs

    @classmethod
    def of(cls, inputs: Inputs, options: Options, needs: Needs) -> "Problem":
        features, center, class_weight, terms, _, loss_weight = inputs
        samples, *levels, d = features.shape
        samples = sample_size(samples, inputs.levels * d, SAMPLE_FEATURE_VALUES)
        classes = min(
            sample_size(class_weight.shape[0], d, SAMPLE_WEIGHT_VALUES),
            max(256, SAMPLE_SCORES // (samples * inputs.levels)),
        )
        return cls(
            samples,
            tuple(levels),
            d,
            classes,
            options.dtype,
            (features.dtype, (features if center is None else center).dtype, class_weight.dtype),
            center is not None and center.ndim == 2,
            terms is not None,
            loss_weight is not None,
            options.smoothing > 0,
            options.outside,
            needs,
        )

    def sample(self, generator: torch.Generator) -> Sample:
        samples, classes, d = ragged(self.samples), ragged(self.classes), self.d
        features_dtype, center_dtype, weight_dtype = self.input_dtypes
        centers = (samples, d) if self.own_centers else (d,)
        # Narrow vectors have large cosines, whose rounding a large scale would magnify.
        scale = min(30.0, 2 * d**0.5)
        numbers = scale, 1.1 if self.outside == Outside.UNCHANGED else 1.0, 0.3, 0.2
        jitter = 1 + draw(generator, torch.float32, samples, TERM_FIELDS, std=0.02)
        terms = torch.stack([jitter[:, i] * number for i, number in enumerate(numbers)], 1)
        inputs = Inputs(
            draw(generator, features_dtype, samples, *self.levels, d),
            draw(generator, center_dtype, *centers, std=0.3) if self.levels else None,
            draw(generator, weight_dtype, classes, d),
            terms if self.terms else None,
            torch.randint(classes, (samples,), generator=generator, device=generator.device),
            draw(generator, torch.float32, classes).abs() + 0.5 if self.loss_weight else None,
        )
        upstream = draw(generator, torch.float32).abs() + 0.5
        rules = self.outside, 0.1 * self.smoothing, "sum", -100

        def run(kernels: Any, dtype: torch.dtype) -> Sequence[Tensor | None]:
            options = Options(*numbers, *rules, dtype, 1 << 20, "auto")
            results = allocate_results(inputs, options, self.needs)
            summaries, kept = kernels.score(inputs, options, self.needs)
            kernels.finish(summaries, Targets.of(inputs), options, results)
            found = [results.loss, results.term_slopes]
            if self.needs.scores:
                found += kernels.gradients(
                    inputs, options, self.needs, kept, results.slopes, upstream
                )
            return found

        return run

"""The operators as modules that own their parameters."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from . import reference
from . import torch_internals as internals
from .backends import BACKENDS, check_name
from .checks import (
    autocast_dtype,
    check_label_values,
    check_labels,
    check_scored,
    check_tensor,
    shape_error,
)
from .loss_options import LossOptions, check_terms, loss_options
from .margins import Term, adaface, margin_of
from .ops.dispatch import is_traced
from .ops.loss_steps import OPERATOR as LOSSES
from .ops.margin_loss.op import SCORE_BUDGET, Execution, check_score_budget, loss
from .ops.shards import Sizes
from .ops.subspace_fuse.op import subspace_fuse

# AdaFace's h, and its running statistics' momentum and first values, as its authors set them.
CONCENTRATION, MOMENTUM, FIRST_MEAN, FIRST_STD = 0.333, 0.01, 20.0, 100.0
COMBINED_TERMS = "m1", "m2", "m3"


class SubspaceFusion(nn.Module):
    """`subspace_fuse` with its parameters: `weight` [dim, dim] and `centers` [k, dim / k].

    Args:
        dim: the width of each level, and of the result.
        subspaces: k, a divisor of `dim`.
        backend: "auto", or one of `available_backends(device)`.

    Example:
        >>> SubspaceFusion(64)(torch.randn(8, 4, 64)).shape
        torch.Size([8, 64])
    """

    def __init__(
        self,
        dim: int,
        subspaces: int = 4,
        *,
        backend: str = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dim < 1 or subspaces < 1 or dim % subspaces:
            raise ValueError(
                f"subspaces: got {subspaces}, expected a positive divisor of dim, which is {dim}"
            )
        check_name(backend, BACKENDS)
        self.backend = backend
        self.weight = nn.Parameter(torch.empty(dim, dim, device=device, dtype=dtype))
        self.centers = nn.Parameter(
            torch.empty(subspaces, dim // subspaces, device=device, dtype=dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Projections keep the features' scale, so unit-variance features start with
        # sw near exp(-1/subspaces), far from underflow.
        nn.init.normal_(self.weight, std=self.weight.shape[0] ** -0.5)
        nn.init.normal_(self.centers, std=0.1)

    def forward(self, features: Tensor | Sequence[Tensor]) -> Tensor:
        """Levels [..., n, dim], or a list of n tensors [..., dim] -> [..., dim]."""
        return subspace_fuse(features, self.weight, self.centers, backend=self.backend)

    def extra_repr(self) -> str:
        return f"dim={len(self.weight)}, subspaces={len(self.centers)}, backend={self.backend!r}"


class MarginLoss(nn.Module):
    """`margin_loss` with its class vectors, `weight` [classes, dim].

    Args:
        dim, classes: with a `process_group`, `classes` is the size of this process's shard.
        scale, margin: as in `margin_loss`. An `nn.Parameter` is learned with the module.
        kind: as in `margin_loss`, or "adaface", whose margin follows each feature's length.
        loss_weight: `margin_loss`'s `weight`, [classes]. It is not in the state dict.

    The rest is as in `margin_loss`.
    """

    scale: Term
    margin: Term | Sequence[Term]
    loss_weight: Tensor | None
    running_mean: Tensor
    running_std: Tensor

    def __init__(
        self,
        dim: int,
        classes: int,
        *,
        scale: Term = 30.0,
        margin: Term | Sequence[Term] = 0.35,
        kind: str = "additive",
        loss_weight: Tensor | None = None,
        label_smoothing: float = 0.0,
        reduction: str = "mean",
        ignore_index: int = -100,
        backend: str = "auto",
        score_budget: int = SCORE_BUDGET,
        process_group: dist.ProcessGroup | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        for name, size in ("dim", dim), ("classes", classes):
            if size < 1:
                raise ValueError(f"{name}: got {size}, expected at least 1")
        self.weight = nn.Parameter(torch.empty(classes, dim, device=device, dtype=dtype))
        self.kind, self.label_smoothing = kind, label_smoothing
        self.reduction, self.ignore_index = reduction, ignore_index
        check_name(backend, LOSSES.backends)
        self.backend, self.process_group = backend, process_group
        self.score_budget = check_score_budget(score_budget)
        self.scale, self.margin = scale, margin
        if loss_weight is not None:
            check_tensor("loss_weight", loss_weight)
            if process_group is None and loss_weight.shape != (classes,):
                raise shape_error("loss_weight", loss_weight, f"[classes] = [{classes}]")
            loss_weight = loss_weight.to(self.weight.device)
        self.register_buffer("loss_weight", loss_weight, persistent=False)
        checked = self._options(None, None)
        self.label_smoothing, self.ignore_index = checked.label_smoothing, checked.ignore_index
        if kind == "adaface":
            wide = reference.widened(self.weight.dtype)
            for name in "running_mean", "running_std":
                self.register_buffer(name, self.weight.new_empty((), dtype=wide))
        self.reset_parameters()

    def __setattr__(self, name: str, value: Any) -> None:
        """A scale or margin may change its type. Tensors move with the module, and parameters are
        learned: those in a combined margin as `m1`, `m2` and `m3`."""
        if name in ("scale", "margin"):
            for old in (name, *COMBINED_TERMS) if name == "margin" else (name,):
                if hasattr(self, old):
                    delattr(self, old)
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value, persistent=False)
                return
            if isinstance(value, (tuple, list)):
                for term_name, term in zip(COMBINED_TERMS, value, strict=False):
                    if isinstance(term, nn.Parameter):
                        self.register_parameter(term_name, term)
        super().__setattr__(name, value)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.01)
        if self.kind == "adaface":
            self.running_mean.fill_(FIRST_MEAN)
            self.running_std.fill_(FIRST_STD)

    def forward(
        self,
        features: Tensor,
        labels: Tensor,
        *,
        scale: Term | None = None,
        margin: Term | Sequence[Term] | None = None,
        process_sizes: Sizes | None = None,
    ) -> Tensor:
        """The loss of a batch.

        Args:
            features: [B, dim].
            labels: [B], integers.
            scale, margin: values for this call only.
            process_sizes: as in `margin_loss`.

        Returns:
            A scalar, or [B] with `reduction="none"`.
        """
        self._check_width(features)
        options = self._options(scale, margin)
        if self.kind == "adaface":
            self._check(features, labels, options)
            norms = self._norms(features)
            if self.training and not internals.is_recomputing():
                self._track(norms, labels)
            options = self._options(scale, margin, self._quality(norms))
        execution = Execution(self.backend, self.score_budget, self.process_group, process_sizes)
        return loss(features, None, self.weight, labels, options, execution)

    def logits(
        self,
        features: Tensor,
        labels: Tensor | None = None,
        *,
        scale: Term | None = None,
        margin: Term | Sequence[Term] | None = None,
    ) -> Tensor:
        """scale·cos θ as [B, classes]; with `labels`, the true classes' have the margin.

        This is plain PyTorch, and holds every logit. A shard gives those of its own classes.
        """
        options = self._options(scale, margin)
        self._check(features, labels, options)
        cosines = reference.cosines(features, self.weight)
        if labels is None:
            return options.scale * cosines
        if self.process_group is not None:
            raise ValueError("labels: a shard's logits have no margin, as it lacks other classes")
        if self.kind == "adaface":
            options = self._options(scale, margin, self._quality(self._norms(features)))
        return reference.margin_logits(cosines, labels.long(), options)

    def _options(self, scale: Term | None, margin: Any, quality: Term = 0.0) -> LossOptions:
        if margin is None:
            margin = self.margin
            if isinstance(margin, (tuple, list)) and len(margin) == len(COMBINED_TERMS):
                terms = zip(COMBINED_TERMS, margin, strict=True)
                margin = [getattr(self, name, term) for name, term in terms]
        return loss_options(
            self.scale if scale is None else scale,
            adaface(margin, quality) if self.kind == "adaface" else margin_of(self.kind, margin),
            self.loss_weight,
            self.label_smoothing,
            self.reduction,
            self.ignore_index,
        )

    def _check_width(self, features: Tensor) -> None:
        check_tensor("features", features)
        if features.ndim != 2 or features.shape[1] != self.weight.shape[1]:
            raise shape_error("features", features, f"[B, dim] = [B, {self.weight.shape[1]}]")

    def _check(self, features: Tensor, labels: Tensor | None, options: LossOptions) -> None:
        self._check_width(features)
        check_scored(features, None, self.weight, mixed=autocast_dtype(features) is not None)
        if labels is None:
            return
        check_labels(labels, features)
        check_terms(options, features)
        if self.process_group is None and not is_traced():
            check_label_values(labels.long(), len(self.weight), self.ignore_index)

    def _norms(self, features: Tensor) -> Tensor:
        return torch.linalg.vector_norm(reference.widen(features.detach()), dim=1)

    def _quality(self, norms: Tensor) -> Tensor:
        """From −1 for the shortest features to 1 for the longest."""
        deviations = (norms - self.running_mean).div_(self.running_std.clamp_min(1e-3))
        return deviations.mul_(CONCENTRATION).clamp_(-1, 1)

    def _track(self, norms: Tensor, labels: Tensor) -> None:
        """Moves the running statistics towards those of all processes' counted samples."""
        if self.running_mean.itemsize < 4:  # as `.half()` leaves it, where a step would round away
            self.running_mean, self.running_std = (
                self.running_mean.float(),
                self.running_std.float(),
            )
        counted = (labels.long() != self.ignore_index) & (norms < math.inf)

        def total(values: Tensor) -> Tensor:
            sums = torch.where(counted, values, 0).sum(-1)
            if self.process_group is not None:
                dist.all_reduce(sums, group=self.process_group)
            return sums

        count, length = total(torch.stack([torch.ones_like(norms), norms])).unbind()
        mean = length / count
        std = total((norms - mean).square_()).div_(count - 1).sqrt_()
        for running, value, fewest in (self.running_mean, mean, 1), (self.running_std, std, 2):
            running.lerp_(torch.where(count >= fewest, value, running).to(running), MOMENTUM)

    def __deepcopy__(self, memo: dict[int, Any]) -> "MarginLoss":
        """A copy shares the process group, which cannot be copied."""
        memo[id(self.process_group)] = self.process_group
        memo[id(self)] = twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def extra_repr(self) -> str:
        classes, dim = self.weight.shape
        options = {"scale": self.scale, "margin": self.margin}
        fixed = [f"{k}={v}" for k, v in options.items() if not isinstance(v, Tensor)]
        return ", ".join([f"{dim=}", f"{classes=}", *fixed, f"kind={self.kind!r}"])

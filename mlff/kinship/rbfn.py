"""The radial basis function network: one for each patch, all trained side by side."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import require

KMEANS_SAMPLES, RIDGE = 640, 0.1
STEPS, BATCH, LEARNING_RATE, WIDTH_RATE = 60, 128, 0.2, 0.3


@dataclass(frozen=True)
class Rbfn:
    """ŷ = w₀ + Σ w·exp(-β‖x - c‖²), for x [patches, N, width]."""

    centres: Tensor  # c [patches, units, width]
    log_beta: Tensor  # [patches, 1, units]
    weight: Tensor  # w [patches, units, width]
    bias: Tensor  # w₀ [patches, 1, width]

    def __call__(self, x: Tensor) -> Tensor:
        return self._read_out(torch.cdist(x, self.centres).square())

    def _read_out(self, distances: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, torch.exp(-self.log_beta.exp() * distances), self.weight)

    @classmethod
    def fit(
        cls, x: Tensor, y: Tensor, units: int, between_steps: Callable[[], None] = lambda: None
    ) -> Self:
        """Centres by k-means; then β, w and w₀ by stochastic gradient descent on the squared error.

        The descent starts from the ridge solution for the first widths, and has the same penalty.
        """
        generator, count = torch.Generator().manual_seed(0), x.shape[1]
        centres = _cluster(x[:, torch.randperm(count, generator=generator)[:KMEANS_SAMPLES]], units)
        distances = torch.cdist(x, centres).square_()
        beta = 0.25 / x.var(1, correction=0).sum(1).mean().clamp_min(1e-12)
        activity = torch.exp(-beta * distances)
        mean = activity.mean(1, keepdim=True)
        activity -= mean
        covariance = activity.mT @ activity / count
        penalty = RIDGE * covariance.diagonal(0, 1, 2).mean() + 1e-12
        covariance += penalty * torch.eye(centres.shape[1])
        weight = torch.linalg.solve(covariance, activity.mT @ y / count).contiguous()
        bias = y.mean(1, keepdim=True) - mean @ weight
        network = cls(centres, torch.full_like(mean, beta.log().item()), weight, bias)
        return network._descend(distances, y, penalty.item(), mean, generator, between_steps)

    def _descend(
        self,
        distances: Tensor,
        y: Tensor,
        penalty: float,
        mean: Tensor,
        generator: torch.Generator,
        between_steps: Callable[[], None],
    ) -> Self:
        """`mean` is the units' mean activity."""
        learned = [x.requires_grad_() for x in (self.log_beta, self.weight, self.bias)]
        # The error's curvature along w is at most twice the units' summed squares.
        rate = LEARNING_RATE / (1 + mean.square().sum(2).max().item())
        spread = y.var(1, correction=0).sum(1).mean().clamp_min(1e-12).item()
        groups: list[dict[str, Any]] = [
            {"params": [self.log_beta], "lr": WIDTH_RATE / spread},
            {"params": [self.weight], "weight_decay": 2 * penalty},
            {"params": [self.bias]},
        ]
        optimizer = torch.optim.SGD(groups, rate, fused=True)
        y = y.contiguous()
        with torch.enable_grad():
            for batch in torch.randint(y.shape[1], (STEPS, BATCH), generator=generator):
                between_steps()
                pairs, draws = batch.unique(return_counts=True)  # few pairs are drawn many times
                predicted = self._read_out(distances.index_select(1, pairs))
                shortfall = y.index_select(1, pairs).sub_(predicted.detach())
                predicted.backward(shortfall.mul_(-2 / BATCH * draws[:, None]))
                optimizer.step()
                optimizer.zero_grad()
        return type(self)(self.centres, *(x.detach() for x in learned))


def _cluster(x: Tensor, units: int) -> Tensor:
    kmeans = require("sklearn.cluster", "kinship").KMeans(
        min(units, x.shape[1]), init="random", n_init=1, max_iter=5, random_state=0
    )
    threads = require("threadpoolctl", "kinship").threadpool_limits(
        torch.get_num_threads(), "openmp"
    )
    # It warns of a flat patch, which has fewer distinct points than centres.
    with warnings.catch_warnings(action="ignore"), threads:
        centres = [kmeans.fit(patch).cluster_centers_ for patch in x.numpy()]
    return torch.from_numpy(np.stack(centres))

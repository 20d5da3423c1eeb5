"""The paper's head: from any backbone's levels to features, the loss and templates."""

import math
from collections.abc import Sequence
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

import mlff_kernels as mk

from ..errors import MlffError
from .architecture import Template

GRID = 7
MAX_PREFIX = 16  # class and register tokens, before a square of patches


def as_map(level: Tensor) -> Tensor:
    """Tokens [B, T, C] as [B, C, H, W]: a square if they are one after some prefix, else a row."""
    if level.ndim != 3:
        return level
    side = math.isqrt(level.shape[1])
    if level.shape[1] - side * side > min(MAX_PREFIX, side):
        return level.mT[:, :, None]
    return level[:, -side * side :].mT.unflatten(2, (side, side))


def grid_side(side: int) -> int:
    """Of a map, once it is pooled in whole cells to at most GRID."""
    return -(-side // -(-side // GRID))


def pooled(level: Tensor, cell: list[int]) -> Tensor:
    """Any level as a map, averaged over cells of that height and width."""
    x = level[..., None, None] if level.ndim == 2 else as_map(level)
    # There is no padding to count, but some ONNX runtimes would count the overhang.
    return avg_pool2d(x, cell, ceil_mode=True, count_include_pad=False) if max(cell) > 1 else x


class LevelHead(nn.Module):
    """A feature map -> [B, dim]. It keeps a grid, since where a feature lies matters in a face.

    The names are those of InsightFace's head, which this equals on a 7 × 7 map.
    """

    def __init__(self, channels: int, sides: Sequence[int], dim: int, dropout: float) -> None:
        super().__init__()
        self.cell = [-(-side // GRID) for side in sides]
        cells = math.prod(map(grid_side, sides))
        self.bn2 = nn.BatchNorm2d(channels)
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(channels * cells, dim)
        # Without it, nothing keeps the Gaussian weights from underflowing.
        self.features = nn.BatchNorm1d(dim)

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn2(pooled(x, self.cell))
        if x.requires_grad:  # BatchNorm is far slower if its gradient's layout is not its input's
            x.register_hook(lambda grad: grad.contiguous(memory_format=torch.channels_last))
        x = self.dropout(x.flatten(1))
        if self.training:
            return self.features(self.fc(x))
        # For a few rows, MKL is several times faster with the weights on the left.
        return self.features((self.fc.weight @ x.T).T + self.fc.bias)


class EmbeddingHead(nn.BatchNorm1d):
    """For a level that is an embedding already. It only standardises, which can be undone."""

    def __init__(self, dim: int) -> None:
        super().__init__(dim, affine=False)

    def restore(self, feature: Tensor) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None
        return feature * (self.running_var + self.eps).sqrt() + self.running_mean


class FusionHead(nn.Module):
    """Multi-layer feature fusion, for any backbone.

    Args:
        levels: what the backbone gives for a batch, from shallow to deep. Each is a map
            [B, C, H, W], tokens [B, T, C] or a vector [B, C]; only their shapes are used.
        classes: the number of people, for `loss` and `classify`.
        dim: the width of each feature.
        subspaces: k, a divisor of `dim`.
        subspace_fusion: whether the levels' fusion, equation 3, is one more feature.
        decision_fusion: whether features are weighted by equation 4, and their scores summed.
        template: "projected", of width `dim`; "equation-8", with a part for each feature; or
            "last-level".

    Example:
        head = FusionHead(backbone(images), classes=1000)
        head.loss(head(backbone(images)), labels).backward()
    """

    projection: Tensor

    def __init__(
        self,
        levels: Sequence[Tensor],
        classes: int | None = None,
        dim: int = 128,
        subspaces: int = 4,
        *,
        dropout: float = 0,
        subspace_fusion: bool = True,
        decision_fusion: bool = True,
        template: Template = "projected",
    ) -> None:
        super().__init__()
        listed = isinstance(levels, Sequence) and len(levels) > 0
        if not (listed and all(isinstance(x, Tensor) and 2 <= x.ndim <= 4 for x in levels)):
            raise MlffError("levels: expected a list of [B, C, H, W], [B, T, C] or [B, C] tensors")
        if template not in get_args(Template):
            raise MlffError(f"template: got {template!r}, expected one of {get_args(Template)}")
        self.dim, self._shapes = dim, [x.shape[1:] for x in levels]
        self.heads = nn.ModuleList(
            EmbeddingHead(dim)
            if x.shape[1:] == (dim,)
            else LevelHead(x.shape[1], x.shape[2:] or (1, 1), dim, dropout)
            for x in map(as_map, levels)
        )
        self.feature_names = [f"level {i + 1}" for i in range(len(levels))]
        self.has_subspace_fusion = subspace_fusion
        if subspace_fusion:
            self.fusion = mk.SubspaceFusion(dim, subspaces)
            # Without it, the fused feature's decision weight falls to 0.
            self.fused_norm = nn.BatchNorm1d(dim)
            self.feature_names.append("fused")
        count = len(self.feature_names)
        self.has_decision_fusion = decision_fusion and count > 1
        if self.has_decision_fusion:
            self.decision_center = nn.Parameter(0.01 * torch.randn(dim))
        self.template = template if count > 1 else "last-level"
        if self.template == "projected":  # the sum of the parts, until it is fitted
            self.register_buffer("projection", torch.eye(dim).repeat(count, 1))
        if classes is not None:
            self.class_weight = nn.Parameter(0.01 * torch.randn(classes, dim))

    @property
    def template_size(self) -> int:
        """The length of a template."""
        return self.dim * (len(self.feature_names) if self.template == "equation-8" else 1)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """The features [B, len(feature_names), dim]: each level's, and then their fusion."""
        if (shapes := [x.shape[1:] for x in levels]) != self._shapes:
            raise MlffError(
                f"levels: got {list(map(list, shapes))} for each image, but the head was made for "
                f"{list(map(list, self._shapes))}"
            )
        each = torch.stack([head(x) for head, x in zip(self.heads, levels, strict=True)], 1)
        if not self.has_subspace_fusion:
            return each
        return torch.cat([each, self.fused_norm(self.fusion(each))[:, None]], 1)

    def _classes(self, class_weight: Tensor | None) -> Tensor:
        if class_weight is None and not hasattr(self, "class_weight"):
            raise MlffError(
                "this head has no classes: make it with `classes`, or pass class_weight"
            )
        return self.class_weight if class_weight is None else class_weight

    def loss(
        self, features: Tensor, labels: Tensor, class_weight: Tensor | None = None, **options: Any
    ) -> Tensor:
        """Equation 13: the margin loss of each feature, and of their decision fusion.

        Args:
            features: [B, len(feature_names), dim], as this module gives them.
            labels: [B], integers.
            class_weight: [classes, dim], in place of the head's own.
            **options: those of `mlff_kernels.mlff_loss`, such as `scale` and `margin`.

        Returns:
            A scalar, or [B] with `reduction="none"`.
        """
        weight = self._classes(class_weight)
        if self.has_decision_fusion:
            return mk.mlff_loss(features, self.decision_center, weight, labels, **options)
        losses = [mk.margin_loss(x, weight, labels, **options) for x in features.unbind(1)]
        return sum(losses[1:], losses[0])

    def top_classes(
        self, features: Tensor, k: int = 1, class_weight: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The k best classes' scores and numbers, each [B, k]: by decision fusion or, without it,
        by the last feature."""
        weight = self._classes(class_weight)
        if self.has_decision_fusion:
            return mk.top_classes(features, weight, k, decision_center=self.decision_center)
        return mk.top_classes(features[:, -1], weight, k)

    def classify(self, features: Tensor, class_weight: Tensor | None = None) -> Tensor:
        """The best class [B]."""
        return self.top_classes(features, 1, class_weight)[1][:, 0]

    def weights(self, features: Tensor) -> Tensor:
        """Equation 7: [B, len(feature_names)]."""
        if not self.has_decision_fusion:
            return torch.ones_like(features[..., 0])
        return mk.center_weights(features, self.decision_center)

    def weighted(self, features: Tensor, unit: bool = True) -> Tensor:
        """Vectors whose dot product is equation 8; with `unit`, scaled to length 1."""
        weights = self.weights(features)
        if unit:  # relative to the largest, so that small weights cannot vanish in the norm
            weights = weights / weights.amax(1, keepdim=True).clamp_min(1e-37)
        parts = (weights[..., None] * mk.reference.normalize(features)).flatten(1)
        return mk.reference.normalize(parts) if unit else parts

    def templates(self, features: Tensor, unit: bool = True) -> Tensor:
        """[B, template_size] of length 1, from features in eval mode. Without `unit`, equation 8's
        vectors as the paper has them."""
        if not unit or self.template == "equation-8":
            return self.weighted(features, unit)
        if self.template == "projected":
            with torch.autocast(features.device.type, enabled=False):
                return mk.reference.normalize(
                    self.weighted(features).to(self.projection) @ self.projection
                )
        head, last = self.heads[-1], features[:, len(self.heads) - 1]
        return mk.reference.normalize(
            head.restore(last) if isinstance(head, EmbeddingHead) else last
        )

    @torch.no_grad()
    def fit_templates(self, features: Tensor) -> None:
        """Projects on to the principal components of some training photos' equation 8 vectors.
        Call it after training, on a few thousand photos' features in eval mode."""
        if self.template == "projected":
            # Removing their mean first, or whitening them, verifies unseen people no better.
            vectors = self.weighted(features.to(self.projection))
            directions = torch.linalg.svd(vectors, full_matrices=False).Vh[: self.dim]
            self.projection.zero_()[:, : len(directions)] = directions.T

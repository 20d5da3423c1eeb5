"""The network from pixels to features and templates."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

import mlff_kernels as mk

from .architecture import Architecture
from .backbones import create_backbone

GRID = 7


class LevelHead(nn.Module):
    """A feature map -> [B, dim]. It keeps a grid, since where a feature lies matters in a face.

    The names are those of InsightFace's head, which this equals on a 7 × 7 map.
    """

    def __init__(self, channels: int, side: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.cell = -(-side // GRID)
        self.bn2 = nn.BatchNorm2d(channels)
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(channels * (-(-side // self.cell)) ** 2, dim)
        # Without it, nothing keeps the Gaussian weights from underflowing.
        self.features = nn.BatchNorm1d(dim)

    def forward(self, x: Tensor) -> Tensor:
        if self.cell > 1:
            # There is no padding to count, but some ONNX runtimes would count the overhang.
            x = avg_pool2d(x, self.cell, ceil_mode=True, count_include_pad=False)
        x = self.bn2(x)
        if x.requires_grad:  # BatchNorm is far slower if its gradient's layout is not its input's
            x.register_hook(lambda grad: grad.contiguous(memory_format=torch.channels_last))
        x = self.dropout(x.flatten(1))
        if self.training:
            return self.features(self.fc(x))
        # For a few rows, MKL is several times faster with the weights on the left.
        return self.features((self.fc.weight @ x.T).T + self.fc.bias)


class FaceNetwork(nn.Module):
    """For "mlff", the features are n levels and their fusion. A baseline has the last level.

    `source` is the name of a timm model whose weights the backbone starts from.
    """

    def __init__(
        self, architecture: Architecture, dropout: float = 0, source: str | None = None
    ) -> None:
        super().__init__()
        self.architecture, self.fuses = architecture, architecture.method == "mlff"
        dim, size = architecture.dim, architecture.size - 2 * architecture.border
        self.backbone, maps = create_backbone(
            architecture.backbone, size, architecture.backbone_options, source
        )
        self.heads = nn.ModuleList(
            LevelHead(level.shape[1], level.shape[2], dim, dropout)
            for level in (maps if self.fuses else maps[-1:])
        )
        self.feature_names = [f"level {i + 1}" for i in range(len(maps))][-len(self.heads) :]
        if self.fuses:
            self.fusion = mk.SubspaceFusion(dim, architecture.subspaces)
            # Without it, the fused feature's decision weight falls to 0.
            self.fused_norm = nn.BatchNorm1d(dim)
            self.decision_center = nn.Parameter(0.01 * torch.randn(dim))
            self.feature_names.append("fused")
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor, mirror: bool = False) -> Tensor:
        """[B, S, S, 3] from 0 to 255 -> features [B, len(feature_names), dim]."""
        if self.training or not (mirror or self.architecture.mirror):
            return self._features(pixels)
        return self._features(torch.cat([pixels, pixels.flip(2)])).unflatten(0, (2, -1)).mean(0)

    def maps(self, pixels: Tensor) -> list[Tensor]:
        inside = slice(self.architecture.border, self.architecture.size - self.architecture.border)
        x = (pixels[:, inside, inside].float().contiguous() - 127.5).div_(127.5)
        return self.backbone(x.permute(0, 3, 1, 2))

    def _features(self, pixels: Tensor) -> Tensor:
        maps = self.maps(pixels)[-len(self.heads) :]
        levels = torch.stack([head(level) for head, level in zip(self.heads, maps, strict=True)], 1)
        if not self.fuses:
            return levels
        return torch.cat([levels, self.fused_norm(self.fusion(levels))[:, None]], 1)

    def weights(self, features: Tensor) -> Tensor:
        """Equation 7: [B, len(feature_names)]."""
        if not self.fuses:
            return torch.ones_like(features[..., 0])
        return mk.center_weights(features, self.decision_center)

    def templates(self, features: Tensor, unit: bool = True) -> Tensor:
        """Vectors whose dot product is equation 8; with `unit`, scaled to length 1."""
        weights = self.weights(features)
        if unit:  # relative to the largest, so that small weights cannot vanish in the norm
            weights = weights / weights.amax(1, keepdim=True).clamp_min(1e-37)
        templates = (weights[..., None] * mk.reference.normalize(features)).flatten(1)
        return mk.reference.normalize(templates) if unit else templates

"""The network from pixels to features and templates."""

import torch
from torch import Tensor

from ..errors import MlffError
from .architecture import Architecture
from .backbones import create_backbone
from .head import FusionHead


class FaceNetwork(FusionHead):
    """The head with a backbone in front. A baseline has only the last level.

    `source` is the name of a timm model whose weights the backbone starts from.
    """

    def __init__(
        self, architecture: Architecture, dropout: float = 0, source: str | None = None
    ) -> None:
        size, is_mlff = architecture.size - 2 * architecture.border, architecture.method == "mlff"
        backbone, maps = create_backbone(
            architecture.backbone, size, architecture.backbone_options, source
        )
        count = (architecture.levels or len(maps)) if is_mlff else 1
        if count > len(maps):
            raise MlffError(f"levels: got {count}, but {architecture.backbone} has {len(maps)}")
        super().__init__(
            maps[-count:],
            dim=architecture.dim,
            subspaces=architecture.subspaces,
            dropout=dropout,
            subspace_fusion=is_mlff and architecture.subspace_fusion,
            decision_fusion=is_mlff and architecture.decision_fusion,
            template=architecture.template,
        )
        self.architecture, self.backbone = architecture, backbone
        self.feature_names[:count] = [f"level {i + 1}" for i in range(len(maps))][-count:]
        self.to(memory_format=torch.channels_last)

    @property
    def fuses(self) -> bool:
        return len(self.feature_names) > 1

    def forward(self, pixels: Tensor, mirror: bool = False) -> Tensor:  # type: ignore[override]
        """[B, S, S, 3] from 0 to 255 -> features [B, len(feature_names), dim]."""
        mirrors = not self.training and (mirror or self.architecture.mirror)
        maps = self.maps(torch.cat([pixels, pixels.flip(2)]) if mirrors else pixels)
        features = super().forward(maps[-len(self.heads) :])
        return features.unflatten(0, (2, -1)).mean(0) if mirrors else features

    def maps(self, pixels: Tensor) -> list[Tensor]:
        inside = slice(self.architecture.border, self.architecture.size - self.architecture.border)
        x = (pixels[:, inside, inside].float().contiguous() - 127.5).div_(127.5)
        return self.backbone(x.permute(0, 3, 1, 2))

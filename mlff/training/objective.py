"""From pixels to the loss, for each method."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup

import mlff_kernels as mk

from ..models.backbones.timm import TimmBackbone
from ..models.head import LevelHead
from ..models.network import FaceNetwork
from .recipe import architecture_of
from .settings import Resolved
from .starting import Source, fill

IGNORED = -100  # the label of a photo that could not be read
Sizes = list[tuple[int, int]]  # each process's photos and classes


def _freeze_unused(backbone: nn.Module, size: int) -> None:
    """Some timm models keep layers that no feature map needs. Searching for those at each step, as
    DistributedDataParallel can, would make the host wait for the GPU."""
    parameters = [x for x in backbone.parameters() if x.requires_grad]
    with torch.enable_grad():
        total = torch.stack([x.sum() for x in backbone.eval()(torch.zeros(1, 3, size, size))]).sum()
    for x, grad in zip(
        parameters, torch.autograd.grad(total, parameters, allow_unused=True), strict=True
    ):
        x.requires_grad_(grad is not None)
    backbone.train()


class Objective(nn.Module):
    """Everything that each process has a copy of.

    For a new run `frozen_head` is None. Otherwise there are no starting `weights`, since a
    checkpoint would replace them, and it says whether the last level's head is kept as it is.
    """

    def __init__(
        self,
        settings: Resolved,
        classes: int,
        group: ProcessGroup | None,
        frozen_head: bool | None,
        weights: Source | None,
    ) -> None:
        super().__init__()
        self.settings, self.group = settings, group
        architecture, fresh = architecture_of(settings), frozen_head is None
        source = settings.backbone if settings.pretrained and fresh else None
        self.network = network = FaceNetwork(architecture, settings.dropout, source)
        if weights is not None:
            fill(network, weights, settings)
        self.frozen_head = bool(frozen_head) or (settings.freeze and settings.reuse != "backbone")
        parts: list[nn.Module] = [network.backbone]
        if settings.reuse == "network":
            parts = list(network.children())
        elif (settings.reuse == "embedding" or frozen_head) and isinstance(
            network.heads[-1], LevelHead
        ):
            parts.append(network.heads[-1])
        whole = [network] if settings.reuse == "network" else parts
        self.reused = {id(x) for part in whole for x in part.parameters()}
        if isinstance(network.backbone, TimmBackbone) and not settings.freeze:
            _freeze_unused(network.backbone, architecture.size)
        # A few new people must not replace the statistics that BatchNorm has from very many.
        for part in parts if settings.freeze or settings.reuse != "backbone" else ():
            part.eval()
        for part in whole if settings.freeze else ():
            part.requires_grad_(False)
        if self.network.has_subspace_fusion:
            self.network.fusion.backend = settings.backend
        if settings.method == "center-loss":
            self.centers = nn.Parameter(0.01 * torch.randn(classes, architecture.dim))

    def forward(
        self,
        pixels: Tensor,
        class_weight: Tensor,
        labels: Tensor,
        people: Tensor,
        sizes: Sizes | None,
    ) -> Tensor:
        """The summed loss. `labels` number the sampled class weights, and `people` everyone."""
        settings, features = self.settings, self.network(pixels)
        options: dict[str, Any] = {
            "scale": settings.scale,
            "margin": 0 if settings.method == "center-loss" else settings.margin,
            "kind": settings.margin_kind,
            "reduction": "sum",
            "ignore_index": IGNORED,
            "backend": "auto" if settings.backend == "cuda" else settings.backend,
            "process_group": self.group,
            "process_sizes": sizes,
        }
        loss = self.network.loss(features, labels, class_weight, **options)
        if settings.method == "center-loss":
            offsets = mk.reference.normalize(features[:, 0].float()) - self.centers.index_select(
                0, people
            )
            distances = offsets.square().sum(1) * (labels != IGNORED)
            loss = loss + settings.center_weight / 2 * distances.sum()
        return loss

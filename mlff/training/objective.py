"""From pixels to the loss, for each method."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup

import mlff_kernels as mk

from ..models.backbones.timm import TimmBackbone
from ..models.insightface import load_insightface
from ..models.network import FaceNetwork
from .recipe import architecture_of
from .settings import Resolved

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

    For a new run `frozen_head` is None. Otherwise no starting weights are fetched, since a
    checkpoint will replace them, and it says whether the last level's head is a pretrained one
    that is kept as it is.
    """

    def __init__(
        self, settings: Resolved, classes: int, group: ProcessGroup | None, frozen_head: bool | None
    ) -> None:
        super().__init__()
        self.settings, self.group = settings, group
        architecture, fresh = architecture_of(settings), frozen_head is None
        source = settings.backbone if settings.pretrained and fresh else None
        self.network = FaceNetwork(architecture, settings.dropout, source)
        if settings.weights and fresh:
            has_head = load_insightface(self.network, settings.weights, whole=settings.freeze)
            frozen_head = has_head and settings.freeze
        self.frozen_head = bool(frozen_head)
        if settings.freeze:
            self.network.backbone.eval().requires_grad_(False)
        elif isinstance(self.network.backbone, TimmBackbone):
            _freeze_unused(self.network.backbone, architecture.size)
        if frozen_head:
            self.network.heads[-1].eval().requires_grad_(False)
        if self.network.fuses:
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
        if self.network.fuses:
            center = self.network.decision_center
            return mk.mlff_loss(features, center, class_weight, labels, **options)
        loss = mk.margin_loss(features[:, 0], class_weight, labels, **options)
        if settings.method == "center-loss":
            offsets = mk.reference.normalize(features[:, 0].float()) - self.centers.index_select(
                0, people
            )
            distances = offsets.square().sum(1) * (labels != IGNORED)
            loss = loss + settings.center_weight / 2 * distances.sum()
        return loss

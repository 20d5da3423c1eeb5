"""From pixels to the loss, for each method."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup

import mlff_kernels as mk

from ..models.insightface import load_insightface
from ..models.network import FaceNetwork
from .recipe import architecture_of
from .settings import Settings

IGNORED = -100  # the label of a photo that could not be read


class Objective(nn.Module):
    """Everything that each process has a copy of. With `fresh` false, no starting weights are
    fetched: a checkpoint will replace them."""

    def __init__(
        self, settings: Settings, classes: int, group: ProcessGroup | None, fresh: bool
    ) -> None:
        super().__init__()
        self.settings, self.group = settings, group
        architecture = architecture_of(settings)
        self.network = FaceNetwork(architecture, settings.dropout, settings.pretrained and fresh)
        if settings.weights and fresh:
            load_insightface(self.network, settings.weights)
        if settings.freeze:
            self.network.backbone.eval().requires_grad_(False)
        if self.network.fuses:
            self.network.fusion.backend = settings.backend
        if settings.method == "center-loss":
            self.centers = nn.Parameter(0.01 * torch.randn(classes, architecture.dim))

    def forward(
        self, pixels: Tensor, class_weight: Tensor, labels: Tensor, people: Tensor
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
        }
        if self.network.fuses:
            center = self.network.decision_center
            return mk.mlff_loss(features, center, class_weight, labels, **options)
        loss = mk.margin_loss(features[:, 0], class_weight, labels, **options)
        if settings.method == "center-loss":
            offsets = mk.reference.normalize(features[:, 0].float()) - self.centers[people]
            distances = offsets.square().sum(1) * (labels != IGNORED)
            loss = loss + settings.center_weight / 2 * distances.sum()
        return loss

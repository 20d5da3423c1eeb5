"""Naming new photos of the people that a model was trained on."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

import mlff_kernels as mk

from ..models.model import FaceModel
from ..models.overlap import NEW_PHOTOS
from ..text import percentages
from .decisions import decide_photos
from .groups import PhotoGroup, photo_group_lines, photo_groups
from .protocol import Inputs, Protocol


class ClosedSet(Protocol):
    accuracy: float  # of decision fusion, or else of the last feature
    photos: int
    by_feature: dict[str, float]
    overlap: str  # "not trained on", or "overlap unknown"
    by_group: dict[str, PhotoGroup] | None = None

    @classmethod
    def of(
        cls, model: FaceModel, features: Tensor, labels: Tensor, overlap: str = NEW_PHOTOS
    ) -> Self:
        network, weight = model.network, model.class_weight.to(features.device)
        named = {
            name: mk.top_classes(features[:, i], weight)[1][:, 0]
            for i, name in enumerate(network.feature_names)
        }
        if network.has_decision_fusion:
            named["decision fusion"] = network.classify(features, weight)
        by_feature = {
            name: torch.eq(x.cpu(), labels).double().mean().item() for name, x in named.items()
        }
        headline = list(by_feature.values())[-1]
        return cls(accuracy=headline, photos=len(labels), by_feature=by_feature, overlap=overlap)

    @classmethod
    def measure(cls, inputs: Inputs) -> Self | None:
        model, known = inputs.model, inputs.known
        if known is None or not isinstance(model, FaceModel):
            return None
        labels = torch.from_numpy(known.classes[known.tested])
        result = cls.of(model, known.features, labels, known.overlap)
        if inputs.error_files or known.faces.item_groups:
            decisions = decide_photos(
                model, known.features, known.faces, known.classes, known.tested, known.failures
            )
            if inputs.error_files:
                inputs.error_files.write_photos(decisions)
            if known.faces.item_groups:
                result = replace(result, by_group=photo_groups(decisions))
        return result

    def lines(self) -> list[str]:
        which = "that were not trained on" if self.overlap == NEW_PHOTOS else f"({self.overlap})"
        lines = [f"Closed set, on {self.photos} photos {which}:", *percentages(self.by_feature)]
        return [*lines, "", *photo_group_lines(self.by_group)] if self.by_group else lines

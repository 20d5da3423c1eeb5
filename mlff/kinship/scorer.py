"""A recipe fitted to parent-child pairs. It sees no pair that is not kin."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

import mlff_kernels as mk

from ..models.storage import prefixed, without_prefix
from .rbfn import Rbfn
from .recipes import Recipe


@dataclass(frozen=True)
class Scorer:
    """Parents and children are features [N, views, patches, width]."""

    recipe: Recipe
    mean: Tensor  # [patches, 1, width]
    whitening: Tensor | None  # [patches, width, width]
    network: Rbfn | None

    @classmethod
    def fit(
        cls,
        recipe: Recipe,
        parents: Tensor,
        children: Tensor,
        between_steps: Callable[[], None] = lambda: None,
    ) -> Self:
        faces = _by_patch(torch.cat([parents, children]))
        mean, whitening = faces.mean(1, keepdim=True) * recipe.centred, None
        if recipe.whitened:
            variances, directions = torch.linalg.eigh(
                (faces - mean).mT @ (faces - mean) / faces.shape[1]
            )
            # The floor keeps directions that hold only noise from being blown up.
            whitening = (
                directions
                * (variances + 0.1 * variances.mean(1, keepdim=True) + 1e-9).rsqrt()[:, None]
            )
        plain = cls(recipe, mean, whitening, None)
        if not recipe.network:
            return plain
        x, y = plain._transform(parents), plain._transform(children)
        if recipe.mirrored:
            x, y = torch.cat([x, y], 1), torch.cat([y, x], 1)
        return cls(
            recipe,
            mean,
            whitening,
            Rbfn.fit(x, y.lerp(x, recipe.own_share), recipe.centres, between_steps),
        )

    def _transform(self, features: Tensor) -> Tensor:
        x = _by_patch(features) - self.mean
        return x if self.whitening is None else x @ self.whitening

    def __call__(self, parents: Tensor, children: Tensor) -> Tensor:
        """The cosine of the predicted child and the candidate, averaged over their views."""
        if self.recipe.input == "colour":
            return -(parents - children).flatten(1).norm(dim=1)
        predicted = self._transform(parents)
        if self.network:
            predicted = self.network(predicted)
        a, b = (
            mk.reference.normalize(x.transpose(0, 1).flatten(1))
            .unflatten(0, parents.shape[:2])
            .mean(1)
            for x in (predicted, self._transform(children))
        )
        return (a * b).sum(1)

    def tensors(self) -> dict[str, Tensor]:
        whitening = {} if self.whitening is None else {"whitening": self.whitening}
        return (
            {"mean": self.mean}
            | whitening
            | (prefixed("network", vars(self.network)) if self.network else {})
        )

    @classmethod
    def from_tensors(cls, recipe: Recipe, tensors: dict[str, Tensor]) -> Self:
        network = Rbfn(**without_prefix("network", tensors)) if recipe.network else None
        return cls(
            recipe, tensors["mean"], tensors["whitening"] if recipe.whitened else None, network
        )


def _by_patch(features: Tensor) -> Tensor:
    """[N, views, patches, width] -> [patches, N·views, width]."""
    return features.flatten(0, 1).transpose(0, 1)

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
        faces = by_patch(torch.cat([parents, children]))
        mean, whitening = faces.mean(1, keepdim=True) * recipe.centred, None
        if recipe.whitened:
            whitening = whitening_of(faces - mean, recipe.floor)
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
        x = by_patch(features) - self.mean
        return x if self.whitening is None else x @ self.whitening

    def takes(self, features: Tensor) -> bool:
        return features.shape[2:] == self.mean[:, 0].shape

    def cosines(self, parents: Tensor, children: Tensor) -> Tensor:
        """[2, N]: the candidate's with the parent, and with the child that the network predicts."""
        if self.recipe.input == "colour":
            return -(parents - children).flatten(1).norm(dim=1).expand(2, -1)
        a, b, views = self._transform(parents), self._transform(children), parents.shape[1]
        plain = cosine(a, b, views)
        return torch.stack([plain, cosine(self.network(a), b, views) if self.network else plain])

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


def by_patch(features: Tensor) -> Tensor:
    """[N, views, patches, width] -> [patches, N·views, width]."""
    return features.flatten(0, 1).transpose(0, 1)


def unit_faces(x: Tensor) -> Tensor:
    """[patches, N, width] -> [N, patches·width], of length 1."""
    return mk.reference.normalize(x.transpose(0, 1).flatten(1))


def cosine(a: Tensor, b: Tensor, views: int) -> Tensor:
    """[patches, N·views, width] -> [N], the mean over each view of one with each of the other."""
    a, b = (unit_faces(x).unflatten(0, (-1, views)).mean(1) for x in (a, b))
    return (a * b).sum(1)


def whitening_of(x: Tensor, floor: float) -> Tensor:
    """[patches, N, width] -> [patches, width, width]. The floor keeps directions that hold only
    noise from being blown up."""
    # In float32, LAPACK fails where many channels are always 0.
    variances, directions = torch.linalg.eigh((x.mT @ x / x.shape[1]).double())
    floored = variances + floor * variances.mean(1, keepdim=True) + 1e-9
    return (directions * floored.rsqrt()[:, None]).to(x.dtype)

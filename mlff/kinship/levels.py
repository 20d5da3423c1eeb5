"""A recipe fitted to a face model's levels, which differ in shape. It sees only kin pairs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..models.storage import prefixed, without_prefix
from .rbfn import Rbfn
from .recipes import Recipe
from .scorer import by_patch, cosine, unit_faces, whitening_of

COMPONENTS, COMPONENT_FLOOR = 256, 4


@dataclass(frozen=True)
class Levels:
    """Each is [N, views, patches, width]. An index applies to all of them."""

    levels: list[Tensor]

    def __getitem__(self, index: Any) -> "Levels":
        return Levels([x[index] for x in self.levels])


@dataclass(frozen=True)
class Level:
    mean: Tensor  # [patches, 1, width]
    whitening: Tensor | None = None  # [patches, width, width]
    projection: Tensor | None = None  # [1, patches·width, components], to the network's input
    network: Rbfn | None = None

    @classmethod
    def fit(
        cls, recipe: Recipe, parents: Tensor, children: Tensor, between_steps: Callable[[], None]
    ) -> Self:
        between_steps()
        level = cls(by_patch(parents + children).mean(1, keepdim=True) / 2)
        if recipe.whitened:
            # By the differences within pairs, so that what kin do not share counts for less.
            level = replace(
                level, whitening=whitening_of(by_patch(parents - children), recipe.floor)
            )
        if not recipe.network:
            return level
        faces = level._transform(torch.cat([parents, children]))
        basis = _principal_directions(faces[0])
        a, b = (faces @ basis).chunk(2, 1)
        whitening = whitening_of(a - b, COMPONENT_FLOOR)
        x, y = torch.cat([a, b], 1) @ whitening, torch.cat([b, a], 1) @ whitening
        network = Rbfn.fit(x, y.lerp(x, recipe.own_share), recipe.centres, between_steps)
        return replace(level, projection=basis @ whitening, network=network)

    def _transform(self, features: Tensor) -> Tensor:
        """-> [1, N·views, patches·width], of length 1."""
        x = by_patch(features) - self.mean
        return unit_faces(x if self.whitening is None else x @ self.whitening)[None]

    def cosines(self, parents: Tensor, children: Tensor) -> Tensor:
        a, b, views = self._transform(parents), self._transform(children), parents.shape[1]
        plain = cosine(a, b, views)
        if self.network is None or self.projection is None:
            return plain.expand(2, -1)
        a, b = self.network(a @ self.projection), self.network(b @ self.projection)
        return torch.stack([plain, cosine(a, b, views)])


@dataclass(frozen=True)
class LevelScorer:
    recipe: Recipe
    levels: list[Level]

    @classmethod
    def fit(
        cls,
        recipe: Recipe,
        parents: Levels,
        children: Levels,
        between_steps: Callable[[], None] = lambda: None,
    ) -> Self:
        pairs = zip(parents.levels, children.levels, strict=True)
        return cls(recipe, [Level.fit(recipe, a, b, between_steps) for a, b in pairs])

    def takes(self, features: Levels) -> bool:
        return [x.shape[2:] for x in features.levels] == [x.mean[:, 0].shape for x in self.levels]

    def cosines(self, parents: Levels, children: Levels) -> Tensor:
        """[2, N]: of the two faces, and of the relatives that the network predicts for them.
        Each is the mean over levels."""
        each = zip(self.levels, parents.levels, children.levels, strict=True)
        return torch.stack([level.cosines(a, b) for level, a, b in each]).mean(0)

    def tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for index, level in enumerate(self.levels):
            own = {name: x for name, x in vars(level).items() if isinstance(x, Tensor)}
            network = prefixed("network", vars(level.network)) if level.network else {}
            tensors |= prefixed(f"levels.{index}", own | network)
        return tensors

    @classmethod
    def from_tensors(cls, recipe: Recipe, tensors: dict[str, Tensor]) -> Self:
        levels: list[Level] = []
        while own := without_prefix(f"levels.{len(levels)}", tensors):
            network = Rbfn(**without_prefix("network", own)) if recipe.network else None
            levels.append(Level(own["mean"], own.get("whitening"), own.get("projection"), network))
        return cls(recipe, levels)


def _principal_directions(x: Tensor) -> Tensor:
    """[N, width] -> [width, components], by a randomised SVD that is the same each time."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        return torch.svd_lowrank(x, min(COMPONENTS, *x.shape), niter=1)[2]

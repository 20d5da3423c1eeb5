"""The operators as modules that own their parameters."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .ops.fusion import subspace_fuse


class SubspaceFusion(nn.Module):
    """Fuses levels [..., n, dim] into [..., dim] through `subspaces` learned subspaces."""

    def __init__(
        self,
        dim: int,
        subspaces: int = 4,
        *,
        backend: str = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dim < 1 or subspaces < 1 or dim % subspaces:
            raise ValueError(
                f"subspaces: got {subspaces}, expected a positive divisor of dim, which is {dim}"
            )
        self.backend = backend
        self.weight = nn.Parameter(torch.empty(dim, dim, device=device, dtype=dtype))
        self.centers = nn.Parameter(
            torch.empty(subspaces, dim // subspaces, device=device, dtype=dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Projections keep the features' scale, so unit-variance features start with
        # sw near exp(-1/subspaces), far from underflow.
        nn.init.normal_(self.weight, std=self.weight.shape[0] ** -0.5)
        nn.init.normal_(self.centers, std=0.1)

    def forward(self, features: Tensor | Sequence[Tensor]) -> Tensor:
        return subspace_fuse(features, self.weight, self.centers, backend=self.backend)

    def extra_repr(self) -> str:
        return f"dim={len(self.weight)}, subspaces={len(self.centers)}, backend={self.backend!r}"

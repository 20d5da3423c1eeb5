"""The operators as modules that own their parameters."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup

from .ops.fusion import subspace_fuse
from .ops.margin import margin_loss
from .ops.margin.checks import check_options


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


class MarginLoss(nn.Module):
    """AM-Softmax or ArcFace with its class weights [classes, dim]; see `margin_loss`.

    With a `process_group`, `classes` is the size of this process's shard.
    """

    def __init__(
        self,
        dim: int,
        classes: int,
        *,
        scale: float = 30.0,
        margin: float = 0.35,
        kind: str = "additive",
        reduction: str = "mean",
        ignore_index: int = -100,
        backend: str = "auto",
        process_group: ProcessGroup | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        for name, size in ("dim", dim), ("classes", classes):
            if size < 1:
                raise ValueError(f"{name}: got {size}, expected at least 1")
        check_options(scale, margin, kind, reduction, ignore_index)
        self.scale, self.margin, self.kind = scale, margin, kind
        self.reduction, self.ignore_index, self.backend = reduction, ignore_index, backend
        self.process_group = process_group
        self.weight = nn.Parameter(torch.empty(classes, dim, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.01)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        return margin_loss(
            features,
            self.weight,
            labels,
            scale=self.scale,
            margin=self.margin,
            kind=self.kind,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            backend=self.backend,
            process_group=self.process_group,
        )

    def extra_repr(self) -> str:
        classes, dim = self.weight.shape
        return f"{dim=}, {classes=}, scale={self.scale}, margin={self.margin}, kind={self.kind!r}"

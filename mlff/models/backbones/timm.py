"""Any timm model that offers `features_only`."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ...errors import MlffError, require

LEVELS = 4


class TimmBackbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, size: int, pretrained: bool, others: Iterable[str]) -> None:
        super().__init__()
        unknown = (
            f"backbone: got {name!r}, expected {', '.join(others)} or the name of a timm model"
        )
        try:
            timm = require("timm", "timm")
        except MlffError as error:
            raise MlffError(f"{unknown}; {error}") from error
        # A prefix such as "hf-hub:" would let a model file choose what is downloaded.
        if ":" in name or not timm.is_model(name):
            raise MlffError(unknown)
        try:
            config = timm.get_pretrained_cfg(name)
            options = {"img_size": size} if config.fixed_input_size else {}
            self.body = timm.create_model(name, pretrained, features_only=True, **options)
        except Exception as error:  # timm and the hub client raise many kinds
            raise MlffError(f"backbone {name}: timm cannot provide it: {error}") from error
        self.register_buffer("mean", 2 * torch.tensor(config.mean)[:, None, None] - 1)
        self.register_buffer("std", 2 * torch.tensor(config.std)[:, None, None])

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.body((x - self.mean) / self.std)[-LEVELS:]
        if getattr(self.body, "output_fmt", "NCHW") == "NHWC":
            return [level.permute(0, 3, 1, 2) for level in maps]
        return maps

"""Any timm model that offers `features_only`, by its name or as `hf_hub:OWNER/NAME`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import MlffError, require

LEVELS = 4
EMBEDS = "with_embedding"  # an option of ours: the last level is the model's own output
HUB_PREFIXES = "hf_hub:", "hf-hub:"
# With these, a model file could choose what is downloaded or read.
FORBIDDEN_OPTIONS = "pretrained", "checkpoint", "cache", "model_name", "features_only"


class SizeError(MlffError):
    """A backbone cannot take images of the size that was asked for."""


@contextmanager
def using_timm(name: str) -> Iterator[ModuleType]:
    timm = require("timm", "timm")
    try:
        yield timm
    except MlffError:
        raise
    except Exception as error:  # timm and the hub client raise many kinds
        raise MlffError(f"backbone {name}: timm cannot provide it: {error}") from error


def check_options(name: str, options: dict[str, Any]) -> None:
    if forbidden := [key for key in options if key.startswith(FORBIDDEN_OPTIONS)]:
        raise MlffError(f"backbone {name}: its options may not set {forbidden[0]}")


def describe(name: str, size: int) -> tuple[str, dict[str, Any]]:
    """The architecture and its options, so that a trained model opens without the hub."""
    if not name.startswith(HUB_PREFIXES):
        return name, {}
    with using_timm(name) as timm:
        config, architecture, options = timm.models.load_model_config_from_hf(
            name.partition(":")[2]
        )
    sized = config.get("fixed_input_size") or "img_size" in options
    return architecture, options | ({"img_size": size} if sized else {})


class TimmBackbone(nn.Module):
    """`source` is the name to download starting weights by. `others` are named in errors."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        size: int,
        options: dict[str, Any],
        source: str | None,
        others: Iterable[str],
    ) -> None:
        super().__init__()
        unknown = (
            f"backbone: got {name!r}, expected {', '.join(others)} or the name of a timm model"
        )
        try:
            known = ":" not in name and require("timm", "timm").is_model(name)
        except MlffError as error:
            raise MlffError(f"{unknown}; {error}") from error
        if not known:
            raise MlffError(unknown)
        check_options(name, options)
        self.embeds = bool(options.get(EMBEDS))
        options = {key: x for key, x in options.items() if key != EMBEDS}
        with using_timm(source or name) as timm:
            config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
            options = ({"img_size": size} if config.fixed_input_size else {}) | options
            try:
                kind = {} if self.embeds else {"features_only": True}
                self.body = timm.create_model(source or name, bool(source), **kind, **options)
            except AssertionError as error:  # how models say that their windows do not fit
                if "img_size" not in options:
                    raise
                raise SizeError(str(error)) from error
        trained = getattr(self.body, "pretrained_cfg", {}) if source else {}
        mean, std = (torch.tensor(trained.get(x, getattr(config, x))) for x in ("mean", "std"))
        self.register_buffer("mean", 2 * mean[:, None, None] - 1)
        self.register_buffer("std", 2 * std[:, None, None])

    def forward(self, x: Tensor) -> list[Tensor]:
        x = (x - self.mean) / self.std
        if self.embeds:
            last, maps = self.body.forward_intermediates(x, indices=LEVELS - 1)
            return [*maps, self.body.forward_head(last)]
        maps = self.body(x)[-LEVELS:]
        if getattr(self.body, "output_fmt", "NCHW") == "NHWC":
            return [level.permute(0, 3, 1, 2) for level in maps]
        return maps

"""A timm model from Hugging Face, as `hf_hub:OWNER/NAME`."""

import json
import logging

import torch
from torch import Tensor, nn

from ...errors import MlffError
from ...faces.alignment import Framing
from ..backbones.timm import EMBEDS, check_options, using_timm
from .base import EmbeddingNetwork, TorchModel

log = logging.getLogger(__name__)


class _Whole(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, body: nn.Module, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.body = body
        self.register_buffer("mean", 2 * torch.tensor(mean)[:, None, None] - 1)
        self.register_buffer("std", 2 * torch.tensor(std)[:, None, None])

    def forward(self, x: Tensor) -> list[Tensor]:
        return [self.body((x - self.mean) / self.std)]


def open_timm(name: str, device: torch.device) -> TorchModel:
    """A face model's output is its embedding. An ImageNet classifier's is what it classifies."""
    with using_timm(name) as timm:
        config, _, options = timm.models.load_model_config_from_hf(name.partition(":")[2])
        check_options(name, options)
        if classifies := timm.data.infer_imagenet_subset(config):
            log.warning("%s was trained on ImageNet, not on faces, and will recognise few.", name)
        body = timm.create_model(name, True, **{"num_classes": 0} if classifies else {}).eval()
        data = timm.data.resolve_model_data_config(body)
        channels, size, other_side = data["input_size"]
        with torch.no_grad():
            shape = body(torch.zeros(1, channels, size, other_side)).shape
    if (channels, size) != (3, other_side) or len(shape) != 2:
        raise MlffError(f"{name}: this does not turn a square RGB image into an embedding")
    network = EmbeddingNetwork(_Whole(body, data["mean"], data["std"]), nn.Identity())
    model = TorchModel(network, device, Framing(size), shape[1])
    embeds = json.dumps({EMBEDS: True, "num_classes": body.num_classes})
    model.backbone_settings = {"backbone": name, "backbone_options": embeds}
    return model

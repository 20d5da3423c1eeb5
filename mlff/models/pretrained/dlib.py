"""dlib's `dlib_face_recognition_resnet_model_v1.dat`, which face_recognition uses."""

import hashlib
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import MlffError
from ..backbones.dlib import FRAMING, DlibResNet, MeanHead
from ..calibration import Calibration
from .base import EmbeddingNetwork, TorchModel

SHA256 = "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30"
BYTES = 22_466_066
# From `python -m benchmarks.photos DATA FILE thresholds`.
CALIBRATION = Calibration.from_table(
    {1e-3: 0.9312, 1e-4: 0.9456, 1e-5: 0.9576, 1e-6: 0.9644},
    1e-5,
    "from LFW, and is far too low for some people, such as East Asians; "
    "`mlff calibrate` sets one for yours",
)


def recognises(head: bytes) -> bool:
    return b"loss_metric" in head[:32]


class _Reader:
    """An integer is a byte with its length, and then so many bytes. A layer follows its name."""

    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 0

    def integer(self) -> int:
        start = self.at + 1
        self.at = start + (self.content[self.at] & 15)
        return int.from_bytes(self.content[start : self.at], "little")

    def layer(self, name: bytes, leading_integers: int = 0) -> Tensor:
        """The parameters of the next layer of that name."""
        self.at = self.content.index(name, self.at) + len(name)
        for _ in range(leading_integers + 1):  # the last is the tensor's version
            self.integer()
        count = math.prod(self.integer() for _ in range(4))
        values = np.frombuffer(self.content, "<f4", count, self.at)
        self.at += values.nbytes
        return torch.tensor(values)


def open_dlib(path: Path, device: torch.device) -> TorchModel:
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != SHA256:  # the format has no checksum of its own
        cause = "cut short" if len(content) < BYTES else "damaged, or has other weights"
        raise MlffError(
            f"{path}: this is a dlib face network, but not "
            f"dlib_face_recognition_resnet_model_v1.dat as published: it is {cause}"
        )
    reader, backbone, head = _Reader(content), DlibResNet(), MeanHead()
    with torch.no_grad():
        for layer in backbone.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                filters, bias = reader.layer(b"con_4").split(layer.weight.numel())
                scale, shift = reader.layer(b"affine_").chunk(2)
                layer.weight.copy_(filters.view_as(layer.weight) * scale[:, None, None, None])
                layer.bias.copy_(bias * scale + shift)
        head.weight.copy_(reader.layer(b"fc_2", 2).view_as(head.weight))
    network, width = EmbeddingNetwork(backbone, head), head.weight.shape[1]
    model = TorchModel(network, device, FRAMING, width, CALIBRATION)
    model.mirror, model.backbone_settings = True, {"backbone": "dlib"}
    return model

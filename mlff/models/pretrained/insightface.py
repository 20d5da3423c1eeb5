"""InsightFace's `backbone.pth`: the state dict of an iresnet."""

import re
from pathlib import Path

import torch
from torch import Tensor

from ...errors import MlffError
from ...faces.alignment import CROP, Framing
from ...files import StrPath
from ..backbones.iresnet import IResNet
from ..head import LevelHead
from .base import EmbeddingNetwork, TorchModel

BLOCK = re.compile(r"layer([1-4])\.(\d+)\.conv1\.weight")
State = dict[str, Tensor]


def recognises(head: bytes) -> bool:
    """A zip file, or a pickle."""
    return head.startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a"))


def read_state(path: StrPath) -> State:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        return {name.removeprefix("module."): x.detach() for name, x in saved.items()}
    except OSError:
        raise
    except Exception as error:  # a damaged or unsafe pickle raises many kinds
        raise MlffError(
            f"{path}: this is not a state dict of plain tensors, as backbone.pth is. It may be "
            "damaged, a training checkpoint, or an archive to unpack"
        ) from error


def depths_of(state: State) -> tuple[int, int, int, int]:
    """The blocks in each stage."""
    count = [int(found[1]) for found in map(BLOCK.fullmatch, state) if found].count
    return count(1), count(2), count(3), count(4)


def open_insightface(path: Path, device: torch.device) -> TorchModel:
    state = read_state(path)
    depths = depths_of(state)
    try:
        width = len(state["fc.weight"])
        with torch.device("meta"):
            backbone, head = (
                IResNet(depths),
                LevelHead(512, (7, 7), width, 0),
            )
        state = {name: x.float() if x.is_floating_point() else x for name, x in state.items()}
        of_head = {name: state.pop(name) for name in head.state_dict()}
        backbone.load_state_dict(state, assign=True)
        head.load_state_dict(of_head, assign=True)
        return TorchModel(EmbeddingNetwork(backbone, head), device, Framing(CROP), width)
    except (KeyError, TypeError, RuntimeError, ValueError) as error:
        raise MlffError(
            f"{path}: these are PyTorch weights, but not those of a whole InsightFace iresnet; "
            f"for its other networks, use the ONNX file ({str(error)[:200]})"
        ) from error

"""Starts a network from an InsightFace iresnet state dict."""

import torch

from ..errors import MlffError
from ..files import StrPath
from .network import FaceNetwork


def load_insightface(network: FaceNetwork, path: StrPath) -> None:
    """Fills the backbone and, if its shape fits, the last level's head."""
    head = network.heads[-1].state_dict()
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        state = {name.removeprefix("module."): tensor for name, tensor in saved.items()}
    except OSError:
        raise
    except Exception as error:  # a damaged or unsafe pickle raises many kinds
        raise MlffError(f"{path}: this is not a state dict of plain tensors") from error
    try:
        network.backbone.load_state_dict({name: x for name, x in state.items() if name not in head})
    except RuntimeError as error:
        raise MlffError(
            f"{path}: these are not weights of {network.architecture.backbone}"
        ) from error
    if all(name in state and state[name].shape == tensor.shape for name, tensor in head.items()):
        network.heads[-1].load_state_dict({name: state[name] for name in head})

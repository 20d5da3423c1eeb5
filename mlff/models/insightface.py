"""Starts a network from an InsightFace iresnet state dict."""

import logging

from ..errors import MlffError
from ..files import StrPath
from .network import FaceNetwork
from .pretrained.insightface import read_state

log = logging.getLogger(__name__)


def load_insightface(network: FaceNetwork, path: StrPath, whole: bool = False) -> bool:
    """Fills the backbone and, if its shape fits, the last level's head, which gives the pretrained
    embedding. Returns whether it did; with `whole`, one that does not fit is an error."""
    head, architecture = network.heads[-1].state_dict(), network.architecture
    state = read_state(path)
    try:
        network.backbone.load_state_dict({name: x for name, x in state.items() if name not in head})
    except RuntimeError as error:
        raise MlffError(f"{path}: these are not weights of {architecture.backbone}") from error
    if all(name in state and state[name].shape == tensor.shape for name, tensor in head.items()):
        network.heads[-1].load_state_dict({name: state[name] for name in head})
        return True
    if "fc.weight" in state:
        cause = (
            f"{path}: the pretrained embedding needs --dim {len(state['fc.weight'])} and --size "
            f"112, but they are {architecture.dim} and {architecture.size}"
        )
        if whole:
            raise MlffError(f"{cause}; --freeze keeps it, so use those")
        log.warning("%s; a new last layer is trained in its place.", cause)
    return False

"""Starts a network from an InsightFace iresnet state dict."""

import logging
from typing import Any

from ..errors import MlffError
from ..faces.alignment import CROP
from ..files import StrPath
from ..models.backbones import IRESNETS
from ..models.head import grid_side
from ..models.network import FaceNetwork
from ..models.pretrained.insightface import State, depths_of
from .settings import Settings

log = logging.getLogger(__name__)


def insightface_settings(given: Settings, state: State) -> dict[str, Any]:
    """What a state dict decides, of the settings that were left open."""
    path = given.weights
    backbone = given.backbone or {x: name for name, x in IRESNETS.items()}.get(depths_of(state))
    if backbone not in IRESNETS:
        raise MlffError(
            f"weights: {path} would be for one of {', '.join(IRESNETS)}, but "
            + (f"the backbone is {backbone}" if backbone else "fits none")
        )
    shape = tuple(state["fc.weight"].shape) if "fc.weight" in state else (512,)
    dim, side = given.dim or shape[0], grid_side(-(-(given.size or CROP) // 16))
    fits = shape == (dim, 512 * side * side)
    if given.reuse == "network" or (given.reuse == "embedding" and not fits):
        raise MlffError(f"reuse: {path} cannot give its {given.reuse} with these settings")
    reuse = given.reuse or ("embedding" if fits else "backbone")
    template = given.template or ("last-level" if reuse == "embedding" else None)
    return {"backbone": backbone, "dim": dim, "reuse": reuse, "template": template}


def load_insightface(
    network: FaceNetwork, state: State, path: StrPath, whole: bool = False
) -> bool:
    """Fills the backbone and, if its shape fits, the last level's head, which gives the pretrained
    embedding. Returns whether it did; with `whole`, one that does not fit is an error."""
    head, architecture = network.heads[-1].state_dict(), network.architecture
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

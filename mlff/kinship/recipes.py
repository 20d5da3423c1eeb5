"""The ways of scoring a pair."""

from dataclasses import dataclass, replace

from ..errors import MlffError

INPUTS = "pixels", "hog", "mlff", "colour"


@dataclass(frozen=True)
class Recipe:
    input: str = "hog"
    network: bool = True  # without it, the parent's own features are the prediction
    centres: int = 64  # Gaussian units for each patch
    centred: bool = True  # remove the training mean before the cosine
    whitened: bool = True  # give each patch's directions equal variance
    mirrored: bool = True  # use mirror images too, and learn from child to parent as well
    own_share: float = 0.1  # how much of the input's own face is in what the network predicts
    pooled: bool = True  # one network for all relations

    def __post_init__(self) -> None:
        if self.input not in INPUTS:
            raise MlffError(f"input: got {self.input!r}, expected one of {', '.join(INPUTS)}")


PAPER = Recipe(
    "pixels", centres=32, centred=False, whitened=False, mirrored=False, own_share=0, pooled=False
)
RECIPES = {
    "default": Recipe(),
    "paper": PAPER,
    "default without network": Recipe(network=False),
    "mean-removed cosine": Recipe(network=False, whitened=False, mirrored=False),
    "mean colour": replace(PAPER, input="colour", network=False),
}

"""The ways of scoring a pair."""

from dataclasses import dataclass, replace

from ..errors import MlffError

INPUTS = "pixels", "hog", "mlff", "levels", "colour"  # "mlff" is "levels" without the maps
SHARES = 0.0, 0.125, 0.25, 0.5, 0.75, 1.0
FLOORS = 0.3, 3.0


@dataclass(frozen=True)
class Recipe:
    """One way of scoring a pair: its input, and the network on it."""

    input: str = "hog"
    network: bool = True  # without it, the parent's own features are the prediction
    centres: int = 64  # Gaussian units for each patch
    centred: bool = True  # remove the training mean before the cosine
    whitened: bool = True  # give each patch's directions equal variance
    mirrored: bool = True  # use mirror images too, and learn from child to parent as well
    own_share: float = 0.1  # how much of the input's own face is in what the network predicts
    pooled: bool = True  # one network for all relations
    # Files that lack the next two were made with these values.
    floor: float = 0.1  # how much of the mean variance is added to each before whitening
    share: float = 1.0  # the network's part of the score; the faces' own cosine is the rest
    tuned: bool = True  # choose among `floors` and `shares` within the training folds

    def __post_init__(self) -> None:
        if self.input not in INPUTS:
            raise MlffError(f"input: got {self.input!r}, expected one of {', '.join(INPUTS)}")

    @property
    def floors(self) -> tuple[float, ...]:
        """Each needs fits of its own, which the many patches of HOG make too slow."""
        return FLOORS if self.tuned and self.whitened and self.input == "levels" else (self.floor,)

    @property
    def shares(self) -> tuple[float, ...]:
        return SHARES if self.tuned and self.network else (self.share,)


PAPER = Recipe(
    "pixels",
    centres=32,
    centred=False,
    whitened=False,
    mirrored=False,
    own_share=0,
    pooled=False,
    tuned=False,
)
RECIPES = {
    "default": Recipe(),
    "paper": PAPER,
    "default without network": Recipe(network=False),
    "mean-removed cosine": Recipe(network=False, whitened=False, mirrored=False),
    "mean colour": replace(PAPER, input="colour", network=False),
}

"""What decides a face network's shape. It needs no PyTorch, so that settings can use its limits."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from ..errors import MlffError
from ..validation import check_fields, within

Method = Literal["mlff", "am-softmax", "center-loss"]
Template = Literal["projected", "equation-8", "last-level"]
Size = Annotated[int, within(16, 1024)]
Dim = Annotated[int, within(16, 4096)]
Count = Annotated[int, within(1)]


@dataclass(frozen=True)
class Architecture:
    method: Method = "mlff"
    backbone: str = "compact"
    size: Size = 64  # the input's side in pixels
    dim: Dim = 128
    subspaces: Count = 4
    border: int = 0  # pixels at each edge of the input that the backbone does not get
    mirror: bool = True  # outside training, average the features of an image and its mirror image
    backbone_options: dict[str, Any] = field(default_factory=dict, hash=False)  # for timm
    levels: Count | None = None  # so many of the deepest; None is all
    subspace_fusion: bool = True
    decision_fusion: bool = True
    template: Template = "equation-8"  # what files that do not say have

    def __post_init__(self) -> None:
        check_fields(self)
        if not 0 <= self.border <= self.size // 4:
            raise MlffError(f"border: got {self.border}, expected 0 to {self.size // 4}")
        if self.dim % self.subspaces:
            raise MlffError(f"subspaces: got {self.subspaces}, expected a divisor of {self.dim}")

    def identity(self) -> dict[str, Any]:
        """What a fingerprint covers. A field that format version 1 lacks counts only where it is
        not at its default, so that adding one changes no model's fingerprint."""
        first = "method", "backbone", "size", "dim", "subspaces", "border", "mirror"
        defaults = asdict(Architecture())
        return {name: x for name, x in asdict(self).items() if name in first or x != defaults[name]}

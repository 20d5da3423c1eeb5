"""Every setting of a run. Each is a keyword, a key in a TOML file, and a flag of `mlff train`."""
# ruff: noqa: RUF009  # _setting returns a dataclass field

import difflib
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

import tomli_w

from ..errors import MlffError
from ..models.architecture import Architecture, Count, Dim, Method, Size, Template
from ..validation import check_fields, within

Precision = Literal["float32", "bfloat16", "float16"]
Reuse = Literal["backbone", "embedding", "network"]
Share = Annotated[float, within(0, 0.99)]
NonNegative = Annotated[float, within(0)]


def _setting(default: Any, help: str, *, free: bool = False, chosen: bool = True) -> Any:
    """A `free` setting may differ when a run is resumed. A default of None is `chosen` to suit the
    data and the device, or else means that there is none."""
    return field(default=default, metadata={"help": help, "free": free, "chosen": chosen})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """As the user gave them. What is None is chosen to suit the data and the device."""

    method: Method = _setting("mlff", "mlff, am-softmax or center-loss")
    backbone: str | None = _setting(
        None, "a built-in one, such as compact, lightcnn or iresnet50, or a timm model"
    )
    backbone_options: str | None = _setting(None, "timm's options for it, as JSON", chosen=False)
    pretrained: bool = _setting(False, "download a timm backbone's weights")
    weights: str | None = _setting(
        None, "a model to start from: a run, dlib's, backbone.pth or hf_hub:NAME", chosen=False
    )
    reuse: Reuse | None = _setting(None, "what the weights give: backbone, embedding or network")
    freeze: bool = _setting(False, "keep what is pretrained as it is, and train only the rest")
    size: Size | None = _setting(None, "the side of the network's input, in pixels")
    dim: Dim | None = _setting(None, "the width of each feature")
    subspaces: Count = _setting(4, "k, a divisor of dim")
    levels: Count | None = _setting(None, "use only so many of the deepest levels", chosen=False)
    subspace_fusion: bool | None = _setting(None, "add the levels' fusion as a feature")
    decision_fusion: bool | None = _setting(None, "weight the features, and sum their scores")
    template: Template | None = _setting(None, "projected, equation-8 or last-level")
    aligned: bool | None = _setting(None, "the photos are five-point crops (--raw: they are not)")
    # The checkpoint knows its photos and their people, so these may be given in another way.
    people: str | None = _setting(
        None, "a file that lists the people to train on", free=True, chosen=False
    )
    label_column: str | None = _setting(
        None, "the title or number of a list's column of people", free=True
    )
    holdout: Share = _setting(0.25, "the share of each person's photos to test on")
    validate: str | None = _setting(
        None, "pairs, or a folder or list of other people, to keep the best model by", chosen=False
    )
    validations: Count = _setting(10, "how often to validate, at most once an epoch")
    seed: Annotated[int, within(0, 2**32 - 1)] = _setting(
        0, "for the split, the weights and the augmentation"
    )
    epochs: Count | None = _setting(None, "passes over the training photos")
    batch_size: Annotated[int, within(2)] | None = _setting(
        None, "photos in one step, over all processes"
    )
    learning_rate: NonNegative | None = _setting(None, "the peak of the schedule")
    pretrained_rate: NonNegative | None = _setting(None, "the share of it for what is reused")
    weight_decay: NonNegative | None = _setting(None, "decoupled, as in AdamW")
    dropout: Share = _setting(0.0, "before each level's linear layer")
    augment: bool = _setting(True, "change each photo at random whenever it is used")
    scale: Annotated[float, within(1e-3)] = _setting(30.0, "s, from cosines to logits")
    margin: Annotated[float, within(0, 3)] = _setting(0.35, "m, in radians if the kind is arc")
    margin_kind: str = _setting("additive", "a kind with one margin, such as additive or arc")
    center_weight: NonNegative = _setting(0.3, "λ of center-loss")
    class_share: Annotated[float, within(1e-6, 1)] = _setting(
        1.0, "the share of the classes that each step samples"
    )
    accumulate: Count = _setting(1, "split each step's batch into so many passes", free=True)
    precision: Precision | None = _setting(None, "float32, bfloat16 or float16", free=True)
    device: str | None = _setting(None, "cpu or cuda", free=True)
    backend: str = _setting("auto", "the kernels' back end", free=True)
    workers: Annotated[int, within(0, 256)] | None = _setting(
        None, "processes that decode a streamed data set", free=True
    )
    threads: Annotated[int, within(0, 1024)] = _setting(
        0, "on a CPU; 0 takes as many as other programs leave free", free=True
    )
    detector: str | None = _setting(
        None, "YuNet's ONNX file, for whole photos among crops", free=True, chosen=False
    )
    checkpoint_seconds: NonNegative = _setting(300.0, "the time between checkpoints", free=True)

    def __post_init__(self) -> None:
        if type(self.label_column) is int:
            object.__setattr__(self, "label_column", str(self.label_column))
        check_fields(self)
        if self.dim:
            Architecture(dim=self.dim, subspaces=self.subspaces)

    def toml(self) -> str:
        """Those that have a value."""
        values = {name: x for name, x in asdict(self).items() if x not in (None, "")}
        return tomli_w.dumps(values)


@dataclass(frozen=True, kw_only=True)
class Resolved(Settings):
    """With nothing left open. A file or a column that was not named is an empty string, and
    `levels` is None for all."""

    backbone: str
    backbone_options: str
    weights: str
    reuse: Reuse
    subspace_fusion: bool
    decision_fusion: bool
    template: Template
    validate: str
    pretrained_rate: float
    size: int
    dim: int
    aligned: bool
    people: str
    label_column: str
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    precision: Precision
    device: str
    workers: int
    detector: str


def check_names(values: dict[str, Any], source: str) -> dict[str, Any]:
    for name in values.keys() - Settings.__dataclass_fields__.keys():
        near = difflib.get_close_matches(name, Settings.__dataclass_fields__, 1)
        raise MlffError(
            f"{source}: there is no setting {name!r}{f'; try {near[0]!r}' if near else ''}"
        )
    return values

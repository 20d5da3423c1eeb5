"""Every setting of a run. Each is a keyword, a key in a TOML file, and a flag of `mlff train`."""

import difflib
import json
import math
import tomllib
import typing
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..errors import MlffError
from ..files import StrPath


def _setting(
    default: Any, help: str, least: float = -math.inf, most: float = math.inf, *, free: bool = False
) -> Any:
    """A `free` setting may differ when a run is resumed."""
    return field(default=default, metadata={"help": help, "range": (least, most), "free": free})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What is None is chosen to suit the data and the device."""

    method: str = _setting("mlff", "mlff, am-softmax or center-loss")
    backbone: str | None = _setting(
        None, "compact, iresnet18/34/50/100, lightcnn, lightcnn-half or a timm model"
    )
    pretrained: bool = _setting(False, "download a timm backbone's weights")
    weights: str | None = _setting(None, "an InsightFace state dict to start an iresnet from")
    freeze: bool = _setting(False, "keep the backbone as it is, and train only the head")
    size: int | None = _setting(None, "the side of the network's input, in pixels")
    dim: int | None = _setting(None, "the width of each feature")
    subspaces: int = _setting(4, "k, a divisor of dim")
    aligned: bool | None = _setting(None, "the photos are five-point crops (--raw: they are not)")
    people: str | None = _setting(None, "a file that lists the people to train on")
    holdout: float = _setting(0.25, "the share of each person's photos to test on", 0, 0.99)
    seed: int = _setting(0, "for the split, the weights and the augmentation", 0, 2**32 - 1)
    epochs: int | None = _setting(None, "passes over the training photos", 1)
    batch_size: int | None = _setting(None, "photos in one step, over all processes", 2)
    learning_rate: float | None = _setting(None, "the peak of the schedule", 0)
    weight_decay: float | None = _setting(None, "decoupled, as in AdamW", 0)
    dropout: float = _setting(0.0, "before each level's linear layer", 0, 0.99)
    augment: bool = _setting(True, "change each photo at random whenever it is used")
    scale: float = _setting(30.0, "s, from cosines to logits", 1e-3)
    margin: float = _setting(0.35, "m, in radians if the kind is arc", 0, 3)
    margin_kind: str = _setting("additive", "additive or arc")
    center_weight: float = _setting(0.3, "λ of center-loss", 0)
    class_share: float = _setting(1.0, "the share of the classes that each step samples", 1e-6, 1)
    accumulate: int = _setting(1, "split each step's batch into so many passes", 1, free=True)
    precision: str | None = _setting(None, "float32, bfloat16 or float16", free=True)
    device: str | None = _setting(None, "cpu or cuda", free=True)
    backend: str = _setting("auto", "the kernels' back end", free=True)
    workers: int | None = _setting(
        None, "processes that decode a streamed data set", 0, 256, free=True
    )
    checkpoint_seconds: float = _setting(300.0, "the time between checkpoints", 0, free=True)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, kind = getattr(self, setting.name), kind_of(setting.name)
            if value is None and setting.default is None:
                continue
            if kind is str and isinstance(value, Path):
                object.__setattr__(self, setting.name, str(value))
            elif type(value) not in ((int, float) if kind is float else (kind,)):
                raise MlffError(f"{setting.name}: got {value!r}, expected {kind.__name__}")
            least, most = setting.metadata["range"]
            if kind in (int, float) and not (least <= value <= most and abs(value) < math.inf):
                expected = f"at least {least}" if most == math.inf else f"{least} to {most}"
                raise MlffError(f"{setting.name}: got {value}, expected {expected}")
        choices = {
            "margin_kind": ("additive", "arc"),
            "precision": ("float32", "bfloat16", "float16"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise MlffError(
                    f"{name}: got {getattr(self, name)!r}, expected {' or '.join(allowed)}"
                )

    def toml(self) -> str:
        """Those that follow the machine are comments, so that a run can resume on another."""
        lines = []
        for name, value in asdict(self).items():
            mark = "# " if name in ("device", "precision", "workers") else ""
            if value is not None:
                lines.append(f"{mark}{name} = {json.dumps(value, ensure_ascii=False)}\n")
        return "".join(lines)


def kind_of(name: str) -> type:
    annotation = Settings.__dataclass_fields__[name].type
    return (typing.get_args(annotation) or (annotation,))[0]


def check_names(values: dict[str, Any], source: str) -> dict[str, Any]:
    for name in values.keys() - Settings.__dataclass_fields__.keys():
        near = difflib.get_close_matches(name, Settings.__dataclass_fields__, 1)
        raise MlffError(
            f"{source}: there is no setting {name!r}{f'; try {near[0]!r}' if near else ''}"
        )
    return values


def read_config(path: StrPath) -> dict[str, Any]:
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise MlffError(f"{path}: this is not valid TOML: {error}") from error
    return check_names({name.lower().replace("-", "_"): x for name, x in values.items()}, str(path))


def continued(saved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The settings for resuming a run; raises if `given` would make it another run."""
    for name, value in given.items():
        if not Settings.__dataclass_fields__[name].metadata["free"] and value not in (
            None,
            saved.get(name),
        ):
            raise MlffError(f"{name}: got {value!r}, but the run to resume has {saved.get(name)!r}")
    return saved | given

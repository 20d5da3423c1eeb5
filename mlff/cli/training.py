"""demo and train."""

from argparse import SUPPRESS, BooleanOptionalAction, Namespace
from dataclasses import fields
from typing import Any

from ..text import percentages
from ..training.settings import Settings
from ..validation import base_type
from .common import Outcome, add_alignment, add_command

DATA_HELP = "a folder with a sub-folder for each person, a list of paths and labels, or RecordIO"


def add_commands(commands: Any) -> None:
    add_command(commands, "demo", demo)

    parser = add_command(commands, "train", train)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--out", metavar="RUN", required=True, help="the folder for the run")
    parser.add_argument(
        "--resume", action="store_true", help="continue from RUN's checkpoint, if it has one"
    )
    parser.add_argument("--config", metavar="FILE", help="settings in TOML, which flags override")
    add_alignment(parser)
    for setting in fields(Settings):
        if setting.name == "aligned":
            continue
        kind = base_type(setting.type)
        default = setting.default
        if default is None:
            default = "to suit the data" if setting.metadata["chosen"] else "none"
        parsing = (
            {"action": BooleanOptionalAction}
            if kind is bool
            else {"type": kind, "metavar": kind.__name__.upper()}
        )
        flag = f"--{setting.name.replace('_', '-')}"
        text = f"{setting.metadata['help']}; default: {default}"
        parser.add_argument(flag, default=SUPPRESS, help=text, **parsing)


def demo(options: Namespace) -> Outcome:
    """Race the fused operator against eager PyTorch, and train on generated identities."""
    from ..demo import SHAPE, demo

    result = demo()
    lines = [
        f"Back end: {result.backend}",
        f"subspace_fuse on {SHAPE}, forward + backward: {result.fused_seconds * 1e3:.2f} ms "
        f"fused, {result.eager_seconds * 1e3:.2f} ms eager, {result.speedup:.1f}× as fast",
        f"Accuracy on {result.held_out_photos} held-out images of {result.people} synthetic "
        f"identities, which are not faces: {result.accuracy:.1%}",
    ]
    return Outcome(result, lines)


def train(options: Namespace) -> Outcome:
    """Train a face model, and test it on held-out photos."""
    from ..models.model import MODEL_FILE
    from ..training.run import train

    given = {
        x.name: value
        for x in fields(Settings)
        if (value := getattr(options, x.name, None)) is not None
    }
    result = train(options.data, options.out, resume=options.resume, config=options.config, **given)
    lines = [f"The model is {options.out}/{MODEL_FILE}."]
    if result.best_epoch:
        lines.append(f"It is from epoch {result.best_epoch}, which validated best.")
    if result.unreadable_photos:
        lines.append(f"Left out {result.unreadable_photos} unreadable photos, named above.")
    if result.by_feature:
        lines += [
            f"Accuracy on {result.held_out_photos} held-out photos:",
            *percentages(result.by_feature),
        ]
    return Outcome(result, lines)

"""What the commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..data.faces import Faces
    from ..models.embedder import Embedder


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, Any]  # printed with --json
    lines: list[str]  # printed without it
    status: int = 0


def add_command(commands: Any, name: str, run: Callable[[Namespace], Outcome]) -> ArgumentParser:
    """The function's docstring is the command's help."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)
    return parser


def add_detector(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--detector", metavar="FILE", help="YuNet's ONNX file; default: download it"
    )


def add_alignment(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--aligned", action="store_true", default=None, help="the images are five-point crops"
    )
    group.add_argument(
        "--raw", dest="aligned", action="store_false", default=None, help="they are not"
    )


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="sface, hf_hub:OWNER/NAME, a run's folder, or a model's file"
    )
    parser.add_argument("--device", help="cpu or cuda; default: a GPU if there is one")
    parser.add_argument(
        "--precision",
        choices=["auto", "float32"],
        default="auto",
        help="auto is faster, in bfloat16 where the hardware has it",
    )
    add_detector(parser)
    add_alignment(parser)


def add_threshold(parser: Any) -> None:
    parser.add_argument(
        "--threshold",
        metavar="SIMILARITY",
        type=float,
        help="use this one as it is; default: the model's",
    )


def add_label_column(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--label-column", metavar="COLUMN", help="the title or number of a list's column of people"
    )


def labelled(data: str, options: Namespace) -> "str | Faces":
    from ..data.sources import open_faces

    column = options.label_column
    return data if column is None else open_faces(data, label_column=column)


def load_model(options: Namespace) -> "Embedder":
    from ..models.loading import load

    return load(
        options.model, device=options.device, detector=options.detector, precision=options.precision
    )

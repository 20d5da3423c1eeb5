"""kinship eval, train and verify."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import MlffError
from ..text import table
from .common import Outcome, add_command, add_detector

DATA_HELP = "KinFaceW-I, KinFaceW-II, UB KinFace, or a CSV file of parent and child paths"


def add_commands(commands: Any) -> None:
    text = "Score how much a parent and a child resemble each other, for research."
    commands = commands.add_parser("kinship", help=text, description=text).add_subparsers(
        required=True, metavar="COMMAND"
    )

    def add(name: str, run: Any) -> ArgumentParser:
        add_detector(parser := add_command(commands, name, run))
        parser.add_argument(
            "--face-model", metavar="MODEL", help="use this face model's levels as the input"
        )
        if name != "verify":
            parser.add_argument("data", metavar="DATA", help=DATA_HELP)
            parser.add_argument("--method", choices=["default", "paper"], default="default")
            parser.add_argument(
                "--input", choices=["pixels", "hog", "mlff"], help="default: the method's own"
            )
            parser.add_argument(
                "--seed", type=int, default=0, help="for folds and negatives that the data lacks"
            )
        return parser

    parser = add("eval", evaluate)
    parser.add_argument("--all", action="store_true", help="add the other method, and the controls")
    parser.add_argument(
        "--normalise-colour", action="store_true", help="remove each image's overall colour first"
    )
    parser.add_argument("--plots", metavar="DIR", help="draw each relation's ROC")
    add("train", train).add_argument("--out", metavar="FILE", required=True)
    parser = add("verify", verify)
    for name in "model", "parent", "child":
        parser.add_argument(name, metavar=name.upper())


def _shared(options: Namespace) -> dict[str, Any]:
    from ..models.loading import load

    if getattr(options, "seed", 0) < 0:
        raise MlffError(f"seed: got {options.seed}, expected at least 0")
    face_model = load(options.face_model) if options.face_model else None
    return {"face_model": face_model, "detector": options.detector}


def evaluate(options: Namespace) -> Outcome:
    """Cross-validate in five folds."""
    from .. import kinship

    methods = options.method, *(kinship.RECIPES if options.all else ())
    chosen = {
        name: getattr(options, name) for name in ("input", "normalise_colour", "seed", "plots")
    }
    result = kinship.evaluate(options.data, methods, **chosen, **_shared(options))
    rows = [["", *result.by_relation, "mean"]]
    for name, x in result.methods.items():
        mean = f"{x.accuracy:.1%} ± {100 * x.standard_error:.1f}"
        rows.append([name, *(f"{value:.1%}" for value in x.by_relation.values()), mean])
    return Outcome(result, table(rows))


def train(options: Namespace) -> Outcome:
    """Fit a model to all of the pairs, and save it with its threshold."""
    from .. import kinship

    if Path(options.out).exists():
        raise MlffError(f"{options.out}: this exists already; name another file")
    model = kinship.train(
        options.data, options.method, input=options.input, seed=options.seed, **_shared(options)
    )
    model.save(options.out)
    line = f"Wrote {options.out}. Its cross-validated accuracy is {model.accuracy:.1%}."
    return Outcome({"accuracy": model.accuracy, "threshold": model.threshold}, [line])


def verify(options: Namespace) -> Outcome:
    """Score one pair of photos."""
    from .. import kinship

    result = kinship.load(options.model).verify(options.parent, options.child, **_shared(options))
    verdict = "kin" if result.kin else "not kin"
    caution = (
        "This is a resemblance score for research. It proves no parentage, and rules out none."
    )
    lines = [
        f"Score {result.score:.4f}, threshold {result.threshold:.4f}: {verdict}.",
        f"Its cross-validated accuracy is {result.accuracy:.1%}; guessing gives 50%.",
        caution,
    ]
    return Outcome(asdict(result) | {"caution": caution}, lines)

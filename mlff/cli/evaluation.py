"""eval."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from .common import Outcome, add_command, add_label_column, add_model, labelled, load_model
from .training import DATA_HELP


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "eval", evaluate)
    add_model(parser)
    parser.add_argument("data", metavar="DATA", help=f"{DATA_HELP}; or an InsightFace .bin file")
    parser.add_argument(
        "--pairs", metavar="FILE", help="pairs of DATA's photos: as LFW's, or two paths and a flag"
    )
    add_label_column(parser)
    parser.add_argument(
        "--task",
        choices=["auto", "closed", "open"],
        default="auto",
        help="test on the people the model knows, on others, or on both",
    )
    parser.add_argument(
        "--plots", metavar="DIR", help="draw the ROC, the scores and the learned weights"
    )
    parser.add_argument(
        "--errors", metavar="DIR", help="write each score as CSV, and draw the worst mistakes"
    )


def evaluate(options: Namespace) -> Outcome:
    """Measure closed-set accuracy, verification and open-set identification."""
    from ..evaluation import PROTOCOLS, evaluate
    from ..evaluation.error_files import PAIR_FILES, PHOTO_FILES

    names = "pairs", "task", "aligned", "plots", "errors"
    chosen = {name: getattr(options, name) for name in names}
    result = evaluate(load_model(options), labelled(options.data, options), **chosen)
    lines = [x for name in PROTOCOLS if name in result for x in (*result[name].lines(), "")]
    if result.unusable_images:
        lines += [f"Left out {result.unusable_images} images, named above.", ""]
    if options.errors:
        written = PHOTO_FILES * bool(result.closed_set) + PAIR_FILES * bool(result.verification)
        lines += [*(f"Wrote {Path(options.errors, name)}" for name in written), ""]
    return Outcome(result, lines[:-1])

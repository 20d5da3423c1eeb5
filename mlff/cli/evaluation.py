"""eval."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .common import (
    Outcome,
    add_command,
    add_label_column,
    add_model,
    labelled,
    load_model,
    printable,
    table,
)
from .training import DATA_HELP

if TYPE_CHECKING:
    from ..evaluation.results import PairGroup, PhotoGroup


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


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _accuracies(by_name: dict[str, float]) -> list[str]:
    return table([(name, _percent(accuracy)) for name, accuracy in by_name.items()])


def _photo_groups(groups: "dict[str, PhotoGroup]") -> list[str]:
    rows = [(printable(name), str(x.photos), _percent(x.accuracy)) for name, x in groups.items()]
    return ["By group:", *table([("", "photos", "accuracy"), *rows]), ""]


def _pair_groups(groups: "dict[str, PairGroup]") -> list[str]:
    rows = [["", "pairs", "accuracy", "false accepts", "false rejects", "refused"]]
    for name, x in groups.items():
        accepts = f"{_percent(x.false_accept_rate)} of {x.different_pairs}"
        rejects = f"{_percent(x.false_reject_rate)} of {x.same_pairs}"
        accuracy, refused = _percent(x.accuracy), str(x.refused_pairs)
        rows.append([printable(name), str(x.pairs), accuracy, accepts, rejects, refused])
    return ["By group, at the thresholds that all share:", *table(rows), ""]


def evaluate(options: Namespace) -> Outcome:
    """Measure closed-set accuracy, verification and open-set identification."""
    from ..evaluation import evaluate
    from ..evaluation.error_files import PAIR_FILES, PHOTO_FILES
    from ..models.overlap import NEW_PHOTOS

    names = "pairs", "task", "aligned", "plots", "errors"
    chosen = {name: getattr(options, name) for name in names}
    result = evaluate(load_model(options), labelled(options.data, options), **chosen)
    lines = []
    if closed := result.closed_set:
        which = (
            "that were not trained on" if closed.overlap == NEW_PHOTOS else f"({closed.overlap})"
        )
        lines += [
            f"Closed set, on {closed.photos} photos {which}:",
            *_accuracies(closed.by_feature),
            "",
        ]
        if closed.by_group:
            lines += _photo_groups(closed.by_group)
    if pairs := result.verification:
        rates = next((list(x.tar_at_far) for x in pairs.by_feature.values()), [])
        rows = [["", "accuracy", "AUC", "EER", *(f"TAR@{rate}" for rate in rates)]]
        for name, x in pairs.by_feature.items():
            accuracy = f"{x.accuracy:.2%} ± {x.standard_error * 100:.2f}"
            shares = (f"{y:.2%}" for y in (x.eer, *x.tar_at_far.values()))
            rows.append([name, accuracy, f"{x.auc:.4f}", *shares])
        lines += [f"Verification, on {pairs.pairs} pairs ({pairs.overlap}):", *table(rows), ""]
        if pairs.refused_pairs:
            lines[-1:] = [f"{pairs.refused_pairs} pairs with a refused photo count as errors.", ""]
        if pairs.by_group:
            lines += _pair_groups(pairs.by_group)
    if found := result.identification:
        figures = {f"rank {k}": x for k, x in found.rank.items()}
        figures |= {
            f"detected and identified at {k} false alarms": x for k, x in found.dir_at_far.items()
        }
        sizes = f"{found.gallery} enrolled, {found.probes} probes, {found.strangers} strangers"
        lines += [f"Open-set identification, with {sizes}:", *_accuracies(figures), ""]
    if result.unusable_images:
        lines += [f"Left out {result.unusable_images} images, named above.", ""]
    if options.errors:
        written = PHOTO_FILES * bool(closed) + PAIR_FILES * bool(pairs)
        lines += [*(f"Wrote {Path(options.errors, name)}" for name in written), ""]
    return Outcome(result, lines[:-1])

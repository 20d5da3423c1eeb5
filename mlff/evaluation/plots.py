"""Pictures of an evaluation."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import require
from ..files import StrPath, check_replaceable, replacing
from .metrics import Flags, Scores, roc

SIGNATURE = {"Software": "MLFF plot"}


def prepare_plots(folder: StrPath, *names: str) -> None:
    """Raises now, before the long work, if these pictures could not be drawn there."""
    require("matplotlib", "plots")

    def is_ours(path: Path) -> bool:
        with Image.open(path, formats=["PNG"]) as picture:
            return SIGNATURE.items() <= picture.info.items()

    for name in names:
        check_replaceable(Path(folder, f"{name}.png"), "plot", is_ours)


@contextmanager
def _axes(path: Path, title: str, **labels: str) -> Iterator[Any]:
    figure = require("matplotlib.figure", "plots").Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.add_subplot(title=title, **labels)
    yield axes
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110, metadata=SIGNATURE)


def plot_roc(
    folder: StrPath, curves: dict[str, tuple[Scores, Flags]], title: str, scale: str = "log"
) -> None:
    labels = {"xlabel": "false-accept rate", "ylabel": "true-accept rate", "xscale": scale}
    with _axes(Path(folder, "roc.png"), title, **labels) as axes:
        for name, (scores, same) in curves.items():
            axes.plot(*roc(scores, same)[:2], label=name)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")


def plot_scores(folder: StrPath, scores: Scores, same: Flags, title: str) -> None:
    with _axes(Path(folder, "scores.png"), title, xlabel="similarity", ylabel="pairs") as axes:
        groups = [scores[same], scores[~same]]
        axes.hist(
            groups, 60, histtype="stepfilled", alpha=0.6, label=["same person", "different people"]
        )
        axes.legend()


def plot_weights(folder: StrPath, weights: Scores, names: list[str]) -> None:
    with _axes(
        Path(folder, "weights.png"), "Learned weights", ylabel="exp(-‖F - DM‖² / d)"
    ) as axes:
        axes.boxplot(weights, tick_labels=names, showfliers=False)
        axes.set_ylim(bottom=0)

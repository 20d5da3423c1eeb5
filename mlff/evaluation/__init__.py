"""`evaluate`: the figures that a model and a data set allow."""

from dataclasses import replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

from ..data.bin_pairs import read_bin_pairs
from ..data.faces import Faces
from ..data.pair_lists import read_pairs
from ..data.sources import as_faces
from ..errors import MlffError, require
from ..files import StrPath
from ..models.embedder import Embedder, check_model
from ..models.model import FaceModel
from ..models.scanning import alignment_of
from ..results import Result
from .closed_set import ClosedSet
from .error_files import PAIR_FILES, PHOTO_FILES, ErrorFiles, prepare_error_files
from .identification import Identification
from .inputs import from_faces, from_pairs
from .plots import plot_weights, prepare_plots
from .protocol import Protocol
from .verification import Verification


class Evaluation(Result):
    """Accuracies and rates are fractions. Each field that is a `Protocol` is measured if the data
    allows it, so a new protocol is a module and a line here."""

    accuracy: float | None  # the closed set's if there is one, else the verification's
    closed_set: ClosedSet | None = None
    verification: Verification | None = None
    identification: Identification | None = None
    unusable_images: int


PROTOCOLS: dict[str, type[Protocol]] = {
    name: kind
    for name, hint in get_type_hints(Evaluation).items()
    for kind in get_args(hint)
    if issubclass(kind, Protocol)
}


def evaluate(
    model: Embedder,
    data: StrPath | Faces,
    *,
    pairs: StrPath | None = None,
    task: str = "auto",
    aligned: bool | None = None,
    plots: StrPath | None = None,
    errors: StrPath | None = None,
) -> Evaluation:
    """Measures a model, on photos that it was not trained on.

    Args:
        model: what `mlff.load` gives.
        data: a folder of people, a list, RecordIO, or an InsightFace `.bin` file of pairs.
        pairs: a file that lists pairs of the folder's photos, to verify only those.
        task: "closed" tests only the people that the model knows, and "open" only the others.
        aligned: whether the images are five-point crops; by default, each is looked at.
        plots: a folder for the ROC, the scores and the learned weights.
        errors: a folder for each pair's or photo's score as CSV, and a picture of the worst.

    Returns:
        `closed_set` for new photos of known people; `verification` and `identification` for other
        people. If a list has a column of groups, the first two have figures `by_group`.
    """
    check_model(model)
    if task not in ("auto", "closed", "open"):
        raise MlffError(f"task: got {task!r}, expected auto, closed or open")
    if plots:
        prepare_plots(plots, "roc", "scores", "weights")
    if isinstance(data, Faces) or not (pairs or Path(data).suffix.lower() == ".bin"):
        if pairs:
            raise MlffError("pairs: they refer to files, so the data must be a folder")
        if errors:
            prepare_error_files(errors, *PAIR_FILES * (task != "closed"))
            prepare_error_files(errors, *PHOTO_FILES * (task != "open"))
        faces = as_faces(data)
        inputs, aligned = from_faces(model, faces, task, aligned), alignment_of(faces, aligned)
    else:
        require("sklearn", "eval")  # before the photos are embedded, which takes long
        if errors:
            prepare_error_files(errors, *PAIR_FILES)
        listed = read_pairs(Path(pairs), Path(data)) if pairs else read_bin_pairs(Path(data))
        aligned = aligned if pairs else True
        inputs = from_pairs(model, listed, aligned, mirror=not pairs)

    error_files = ErrorFiles(Path(errors), model, aligned) if errors else None
    inputs = replace(inputs, plots=plots, error_files=error_files)
    parts: dict[str, Any] = {name: kind.measure(inputs) for name, kind in PROTOCOLS.items()}
    if plots and isinstance(model, FaceModel) and (shown := inputs.pairs or inputs.known):
        weights = model.network.weights(shown.features).cpu().numpy()
        plot_weights(plots, weights, model.network.feature_names)
    headline = parts["closed_set"] or parts["verification"]
    return Evaluation(accuracy=headline.accuracy, **parts, unusable_images=inputs.unusable_images)

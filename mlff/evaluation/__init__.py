"""`evaluate`: the figures that a model and a data set allow."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..data.bin_pairs import read_bin_pairs
from ..data.content import file_digest
from ..data.faces import Faces, Files
from ..data.pair_lists import read_pairs
from ..data.pairs import Pairs, draw_pairs
from ..data.sources import as_faces
from ..errors import MlffError, NoFaceError, PoorFaceError, require
from ..files import StrPath
from ..models.embedder import Embedder, Failures
from ..models.model import FaceModel
from ..models.overlap import UNKNOWN, Overlap
from ..models.scanning import report_failures, scan_faces
from . import open_set
from .closed_set import closed_set
from .plots import plot_roc, plot_scores, plot_weights, prepare_plots
from .results import Evaluation, Verification

ONCE = "each is tested once"


def evaluate(
    model: Embedder,
    data: StrPath | Faces,
    *,
    pairs: StrPath | None = None,
    task: str = "auto",
    aligned: bool | None = None,
    plots: StrPath | None = None,
) -> Evaluation:
    """Verification on a `.bin` file, or on `pairs` of a folder. Otherwise: closed-set accuracy on
    new photos of the people the model knows (`task` "closed"), and verification and open-set
    identification on everyone else ("open").
    """
    if task not in ("auto", "closed", "open"):
        raise MlffError(f"task: got {task!r}, expected auto, closed or open")
    if plots:
        prepare_plots(plots, "roc", "scores", "weights")
    if isinstance(data, Faces) or not (pairs or Path(data).suffix.lower() == ".bin"):
        if pairs:
            raise MlffError("pairs: they refer to files, so the data must be a folder")
        result, features = _evaluate_faces(model, as_faces(data), task, aligned, plots)
    else:
        require("sklearn", "eval")  # before the photos are embedded, which takes long
        listed = read_pairs(Path(pairs), Path(data)) if pairs else read_bin_pairs(Path(data))
        result, features = _evaluate_pairs(
            model, listed, aligned if pairs else True, plots, mirror=not pairs
        )
    if plots and isinstance(model, FaceModel):
        plot_weights(
            plots, model.network.weights(features).cpu().numpy(), model.network.feature_names
        )
    return result


def _evaluate_pairs(
    model: Embedder, pairs: Pairs, aligned: bool | None, plots: StrPath | None, mirror: bool
) -> tuple[Evaluation, Tensor]:
    if not pairs.images:
        raise MlffError("nothing to evaluate: there are no pairs")
    scan = model.scan(pairs.images, aligned=aligned, mirror=mirror)
    report_failures(scan.failures, len(pairs.images))
    usable = np.delete(np.arange(len(pairs.images)), list(scan.failures))
    if pairs.people:
        overlap = Overlap(model, Faces.named(Files(pairs.images), pairs.people))
        overlap.add_pictures(usable, scan.pictures)
        seen = overlap.of_people(usable)
    else:
        files = (pairs.images[index] for index in usable)
        digests = [file_digest(x if isinstance(x, bytes) else x.read_bytes()) for x in files]
        trained = np.isin(np.stack([np.array(digests), scan.pictures]), model.photos).any(0).sum()
        seen = f"trained on {trained} of these {len(usable)} photos" if trained else UNKNOWN
    judged = _without(pairs, scan.failures)
    unreadable = {
        at: x for at, x in scan.failures.items() if not isinstance(x, (NoFaceError, PoorFaceError))
    }
    refused = len(_without(pairs, unreadable).same) - len(judged.same)
    part = _verify(model, scan.features, judged, seen, plots, refused)
    unusable = len(scan.failures)
    return Evaluation(
        accuracy=part.accuracy, verification=part, unusable_images=unusable
    ), scan.features


def _without(pairs: Pairs, failures: Failures) -> Pairs:
    usable = ~np.isin(np.arange(len(pairs.images)), list(failures))
    kept = usable[pairs.first] & usable[pairs.second]
    place = np.cumsum(usable) - 1
    first, second = place[pairs.first[kept]], place[pairs.second[kept]]
    return replace(
        pairs, first=first, second=second, same=pairs.same[kept], folds=pairs.folds[kept]
    )


def _verify(
    model: Embedder,
    features: Tensor,
    pairs: Pairs,
    overlap: str,
    plots: StrPath | None,
    refused: int = 0,
) -> Verification:
    scores = open_set.pair_scores(model, features, pairs)
    result = open_set.verification(scores, pairs, overlap, refused)
    if plots and result.by_feature:
        plot_roc(plots, {name: (x, pairs.same) for name, x in scores.items()}, f"ROC ({overlap})")
        plot_scores(plots, scores[list(scores)[-1]], pairs.same, f"Scores ({overlap})")
    return result


def _evaluate_faces(
    model: Embedder, faces: Faces, task: str, aligned: bool | None, plots: StrPath | None
) -> tuple[Evaluation, Tensor]:
    overlap = Overlap(model, faces)
    fresh = ~faces.find_copies(overlap.digests, ONCE) & ~overlap.trained
    strange = overlap.classes(trust_numbers=task == "closed") < 0
    if task != "closed" and strange.any():
        require("sklearn", "eval")
    if task == "open":
        fresh &= strange
    elif task == "closed" and not strange.all():  # otherwise the pictures may yet show who is known
        fresh &= ~strange
    scan, used = scan_faces(model, faces, np.flatnonzero(fresh), aligned)
    overlap.add_pictures(used, scan.pictures)
    if overlap.numbers_are_ambiguous and task == "auto":
        raise MlffError(
            "people here have numbers, not names: say with --task closed that they are those "
            "the model was trained on, or with --task open that they are others"
        )
    new = ~faces.take(used).find_copies(scan.pictures, ONCE) & ~overlap.trained[used]
    classes = overlap.classes(trust_numbers=task == "closed")[used]
    familiar, strange = (
        new & (classes >= 0) & (task != "open"),
        new & (classes < 0) & (task != "closed"),
    )
    strangers = faces.take(used[strange]).compact()

    closed = verification = identification = None
    if familiar.any() and isinstance(model, FaceModel):
        features, labels = scan.features_of(familiar), torch.from_numpy(classes[familiar])
        closed = closed_set(model, features, labels, overlap.of_photos())
    if 1 < len(strangers.people) < len(strangers):
        features, seen = scan.features_of(strange), overlap.of_people(used[strange])
        verification = _verify(model, features, draw_pairs(strangers), seen, plots)
        identification = open_set.identification(model.templates(features), strangers.labels)
    if not (headline := closed or verification):
        raise MlffError(
            f"nothing to evaluate: the model trained on {overlap.trained.sum()} of {len(faces)} "
            "photos; it needs new photos of its people, or several photos each of other people"
        )
    return Evaluation(
        accuracy=headline.accuracy,
        closed_set=closed,
        verification=verification,
        identification=identification,
        unusable_images=len(scan.failures),
    ), features

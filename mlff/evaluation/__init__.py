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
from ..errors import MlffError, require
from ..files import StrPath
from ..models.embedder import Embedder, Failures
from ..models.model import FaceModel
from ..models.overlap import UNKNOWN, Overlap
from ..models.scanning import alignment_of, report_failures, scan_faces
from . import open_set
from .closed_set import closed_set
from .decisions import decide_pairs, decide_photos, is_refusal
from .error_files import PAIR_FILES, PHOTO_FILES, ErrorFiles, prepare_error_files
from .groups import pair_groups, photo_groups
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
    errors: StrPath | None = None,
) -> Evaluation:
    """Verification on a `.bin` file, or on `pairs` of a folder. Otherwise: closed-set accuracy on
    new photos of the people the model knows (`task` "closed"), and verification and open-set
    identification on everyone else ("open").

    The folder `errors` gets each pair's or photo's score as a CSV file, and the worst mistakes as
    a picture. If a list has a column of groups, the results have figures `by_group`.
    """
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
        files = ErrorFiles(Path(errors), model, alignment_of(faces, aligned)) if errors else None
        result, features = _evaluate_faces(model, faces, task, aligned, plots, files)
    else:
        require("sklearn", "eval")  # before the photos are embedded, which takes long
        if errors:
            prepare_error_files(errors, *PAIR_FILES)
        listed = read_pairs(Path(pairs), Path(data)) if pairs else read_bin_pairs(Path(data))
        aligned = aligned if pairs else True
        files = ErrorFiles(Path(errors), model, aligned) if errors else None
        result, features = _evaluate_pairs(model, listed, aligned, plots, files, mirror=not pairs)
    if plots and isinstance(model, FaceModel):
        plot_weights(
            plots, model.network.weights(features).cpu().numpy(), model.network.feature_names
        )
    return result


def _evaluate_pairs(
    model: Embedder,
    pairs: Pairs,
    aligned: bool | None,
    plots: StrPath | None,
    files: ErrorFiles | None,
    mirror: bool,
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
        sources = (pairs.images[index] for index in usable)
        digests = [file_digest(x if isinstance(x, bytes) else x.read_bytes()) for x in sources]
        trained = np.isin(np.stack([np.array(digests), scan.pictures]), model.photos).any(0).sum()
        seen = f"trained on {trained} of these {len(usable)} photos" if trained else UNKNOWN
    part = _verify(model, scan.features, pairs, scan.failures, seen, plots, files)
    unusable = len(scan.failures)
    return Evaluation(
        accuracy=part.accuracy, verification=part, unusable_images=unusable
    ), scan.features


def _without(pairs: Pairs, failures: Failures) -> Pairs:
    usable = ~np.isin(np.arange(len(pairs.images)), list(failures))
    kept = usable[pairs.first] & usable[pairs.second]
    place = np.cumsum(usable) - 1
    first, second = place[pairs.first[kept]], place[pairs.second[kept]]
    return Pairs(pairs.images, first, second, pairs.same[kept], pairs.folds[kept], pairs.people)


def _verify(
    model: Embedder,
    features: Tensor,
    pairs: Pairs,
    failures: Failures,
    overlap: str,
    plots: StrPath | None,
    files: ErrorFiles | None,
) -> Verification:
    """`features` are those of the images that are not among the `failures`."""
    judged = _without(pairs, failures)
    unreadable = {at: x for at, x in failures.items() if not is_refusal(x)}
    refused = len(_without(pairs, unreadable).same) - len(judged.same)
    scores = open_set.pair_scores(model, features, judged)
    result = open_set.verification(scores, judged, overlap, refused)
    headline = list(scores)[-1]
    if plots and result.by_feature:
        plot_roc(plots, {name: (x, judged.same) for name, x in scores.items()}, f"ROC ({overlap})")
        plot_scores(plots, scores[headline], judged.same, f"Scores ({overlap})")
    if files or pairs.groups:
        thresholds = result.by_feature[headline].thresholds if result.by_feature else []
        decisions = decide_pairs(pairs, failures, scores[headline], thresholds)
        if files:
            files.write_pairs(decisions)
        if pairs.groups and thresholds:
            result = replace(result, by_group=pair_groups(decisions))
    return result


def _evaluate_faces(
    model: Embedder,
    faces: Faces,
    task: str,
    aligned: bool | None,
    plots: StrPath | None,
    files: ErrorFiles | None,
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
    chosen = np.flatnonzero(fresh)
    scan, used = scan_faces(model, faces, chosen, aligned)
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
        if files or faces.item_groups:
            every_class = overlap.classes(trust_numbers=task == "closed")
            failed = {int(chosen[at]): error for at, error in scan.failures.items()}
            decisions = decide_photos(
                model, closed, features, faces, every_class, used[familiar], failed
            )
            if files:
                files.write_photos(decisions)
            if faces.item_groups:
                closed = replace(closed, by_group=photo_groups(decisions))
    if 1 < len(strangers.people) < len(strangers):
        features, seen = scan.features_of(strange), overlap.of_people(used[strange])
        drawn = replace(draw_pairs(strangers), images=list(strangers.photos()))
        verification = _verify(model, features, drawn, {}, seen, plots, files)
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

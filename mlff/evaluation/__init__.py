"""`evaluate`: the figures that a model and a data set allow."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.faces import Faces
from ..data.pairs import Pairs, draw_pairs, read_bin_pairs, read_lfw_pairs
from ..data.sources import open_faces
from ..data.tables import Roster
from ..errors import MlffError, require
from ..files import StrPath
from ..models import coverage
from ..models.model import FaceModel, Failures
from . import open_set
from .closed_set import closed_set
from .plots import plot_roc, plot_scores, plot_weights


def evaluate(
    model: FaceModel,
    data: StrPath | Faces,
    *,
    pairs: StrPath | None = None,
    task: str = "auto",
    aligned: bool | None = None,
    plots: StrPath | None = None,
) -> dict[str, Any]:
    """Verification on a `.bin` file, or on `pairs` of a folder. Otherwise: closed-set accuracy on
    new photos of the people the model knows (`task` "closed"), and verification and open-set
    identification on everyone else ("open"). "accuracy" is that of the first one that applies.
    """
    if task not in ("auto", "closed", "open"):
        raise MlffError(f"task: got {task!r}, expected auto, closed or open")
    if plots:
        require("matplotlib", "plots")
    if isinstance(data, Faces) or not (pairs or Path(data).suffix.lower() == ".bin"):
        if pairs:
            raise MlffError("pairs: they refer to files, so the data must be a folder")
        faces = data if isinstance(data, Faces) else open_faces(data)
        result, features = _evaluate_faces(model, faces, task, aligned, plots)
    else:
        require("sklearn", "eval")  # before the photos are embedded, which takes long
        listed = read_lfw_pairs(Path(pairs), Path(data)) if pairs else read_bin_pairs(Path(data))
        features, failures = model.features(listed.images, aligned=aligned if pairs else True)
        coverage.report_failures(failures, len(listed.images))
        verification = _verify(model, features, _without(listed, failures), plots)
        result = {"verification": verification, "unusable_images": len(failures)}
    if plots:
        plot_weights(
            plots, model.network.weights(features).cpu().numpy(), model.network.feature_names
        )
    return {"accuracy": next(iter(result.values()))["accuracy"], **result}


def _without(pairs: Pairs, failures: Failures) -> Pairs:
    usable = ~np.isin(np.arange(len(pairs.images)), list(failures))
    kept = usable[pairs.first] & usable[pairs.second]
    place = np.cumsum(usable) - 1
    first, second = place[pairs.first[kept]], place[pairs.second[kept]]
    return replace(
        pairs, first=first, second=second, same=pairs.same[kept], folds=pairs.folds[kept]
    )


def _verify(
    model: FaceModel, features: Tensor, pairs: Pairs, plots: StrPath | None
) -> dict[str, Any]:
    scores = open_set.pair_scores(model, features, pairs)
    overlap = coverage.overlap(model, pairs.people)
    result = {"overlap": overlap} | open_set.verification(scores, pairs)
    if plots and result["by_feature"]:
        plot_roc(plots, {name: (x, pairs.same) for name, x in scores.items()}, f"ROC ({overlap})")
        plot_scores(plots, list(scores.values())[-1], pairs.same, f"Scores ({overlap})")
    return result


def _evaluate_faces(
    model: FaceModel, faces: Faces, task: str, aligned: bool | None, plots: StrPath | None
) -> tuple[dict[str, Any], Tensor]:
    trained = np.isin(faces.fingerprints(), model.photos)
    known = faces.shows(coverage.was_trained_on(model, faces.people))
    if known.any() and not trained.any() and coverage.are_numbers(faces.people):
        if task == "auto":
            raise MlffError(
                "people here have numbers, not names: say with --task closed that they are those "
                "the model was trained on, or with --task open that they are others"
            )
        known &= task == "closed"
    strangers = faces.take(~known & (task != "closed")).compact()
    familiar = faces.take(known & ~trained & (task != "open")).compact()
    can_pair = 1 < len(strangers.people) < len(strangers)
    if not len(familiar) and not can_pair:
        raise MlffError(
            f"nothing to evaluate: the model trained on {trained.sum()} of {len(faces)} photos; "
            "it needs new photos of its people, or several photos each of other people"
        )
    if can_pair:
        require("sklearn", "eval")
    result: dict[str, Any] = {}
    unusable = 0
    if len(familiar):
        features, used = coverage.usable_features(model, familiar, aligned)
        roster = Roster(model.people)
        number = {name: i for i, name in enumerate(model.people)}
        labels = torch.tensor([number[str(roster.find(name))] for name in used.people])[used.labels]
        result["closed_set"] = closed_set(model, features, labels)
        unusable += len(familiar) - len(used)
    if can_pair:
        features, used = coverage.usable_features(model, strangers, aligned)
        result["verification"] = _verify(model, features, draw_pairs(used), plots)
        result["identification"] = open_set.identification(
            model.network.templates(features), used.labels
        )
        unusable += len(strangers) - len(used)
    return result | {"unusable_images": unusable}, features

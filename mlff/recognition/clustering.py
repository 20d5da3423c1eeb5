"""`cluster`: sorts the faces in unlabelled photos by person."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import MlffError, require
from ..models.embedder import Embedder, Face, Failures, check_model
from .grouping import group
from .photos import expand
from .thresholds import check_threshold

log = logging.getLogger(__name__)

# Groups merge on their mean similarity, at the threshold for one pair at this share of the rate.
STRICTNESS = 2.5


def cluster(
    model: Embedder, images: Any, *, threshold: float | None = None, aligned: bool | None = None
) -> list[list[Face]]:
    """Every face in the images, sorted by person.

    Args:
        model: what `mlff.load` gives.
        images: as for `model.embed`, or folders, whose images are taken in order of their paths.
        threshold: the mean similarity above which groups merge; by default, from the model's own.
        aligned: whether the images are five-point crops; by default, each is looked at.

    Returns:
        A list of faces for each person, the longest first. A face's `image` is its photo's
        position. Photos that cannot be read and faces that are too poor are logged and left out.
    """
    if isinstance(images, (str, os.PathLike)):
        images = [images]
    if isinstance(images, (list, tuple)) and any(
        isinstance(x, (str, os.PathLike)) and Path(x).is_dir() for x in images
    ):
        images = expand(images)
    people, failures = cluster_each(model, images, threshold, aligned)
    for error in failures.values():
        log.warning("%s", error)
    return people


def merging_threshold(model: Embedder, threshold: float | None) -> float:
    check_model(model)
    check_threshold(threshold)
    if threshold is not None:
        return threshold
    if model.calibration is None:
        raise MlffError(
            "the model has no threshold to sort faces by: run `mlff calibrate MODEL DATA`, or give "
            "--threshold"
        )
    return model.calibration.threshold(STRICTNESS)


def cluster_each(
    model: Embedder, images: Any, threshold: float | None, aligned: bool | None
) -> tuple[list[list[Face]], Failures]:
    """With the errors, by position, of the images that gave no face to sort."""
    merging = merging_threshold(model, threshold)
    require("sklearn", "align")  # before the photos are embedded, which takes long
    found, failures = model.faces_of_each(images, aligned=aligned)
    faces = [face for face in found if not face.refusal]
    if poor := len(found) - len(faces):
        log.warning("Left out %d faces that are too poor to judge.", poor)
    if not faces:
        return [], failures
    slack = np.zeros(len(faces))
    if threshold is None and (calibration := model.calibration):
        raised = [calibration.threshold(STRICTNESS, face.quality) for face in faces]
        slack = np.sqrt(np.array(raised) - merging)  # the product of two is the rise for their pair
    people: dict[int, list[Face]] = {}
    for label, face in zip(
        group(np.stack([x.template for x in faces]), slack, merging), faces, strict=True
    ):
        people.setdefault(label, []).append(face)
    return sorted(people.values(), key=len, reverse=True), failures

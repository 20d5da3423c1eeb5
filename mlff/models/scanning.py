"""A data set through a model, where one bad photo must not cost the rest."""

import logging

import numpy as np

from ..data.faces import Faces, Indices
from ..errors import MlffError
from .embedder import Embedder, Failures, Scan

log = logging.getLogger(__name__)


def report_failures(failures: Failures, images: int) -> None:
    for error in failures.values():
        log.warning("%s", error)
    if images and len(failures) == images:
        raise MlffError(f"none of the {images} images can be used")


def alignment_of(faces: Faces, aligned: bool | None) -> bool | None:
    """RecordIO holds only crops. In a folder of crops, people also drop whole photos."""
    return True if aligned is None and faces.aligned and not faces.marked else aligned


def scan_faces(
    model: Embedder, faces: Faces, chosen: Indices, aligned: bool | None
) -> tuple[Scan, Indices]:
    """The scan of the `chosen` photos, and those of them that could be used."""
    scan = model.scan(faces.take(chosen).photos(), aligned=alignment_of(faces, aligned))
    report_failures(scan.failures, len(chosen))
    return scan, np.delete(chosen, list(scan.failures))

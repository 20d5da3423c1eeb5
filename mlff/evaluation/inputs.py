"""Embeds a data set once for all protocols, and keeps out what the model was trained on."""

from dataclasses import replace

import numpy as np

from ..data.content import file_digest
from ..data.faces import Faces, Files, Indices
from ..data.pairs import Pairs, draw_pairs
from ..errors import MlffError, require
from ..models.embedder import Embedder
from ..models.model import FaceModel
from ..models.overlap import UNKNOWN, Overlap
from ..models.scanning import report_failures, scan_faces
from .protocol import Inputs, KnownPeople, ScannedPairs, Strangers

ONCE = "each is tested once"


def from_pairs(model: Embedder, pairs: Pairs, aligned: bool | None, mirror: bool) -> Inputs:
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
    scanned = ScannedPairs(pairs, scan.features, scan.failures, seen)
    return Inputs(model, len(scan.failures), pairs=scanned)


def from_faces(model: Embedder, faces: Faces, task: str, aligned: bool | None) -> Inputs:
    overlap = Overlap(model, faces)
    chosen = _worth_embedding(faces, overlap, task)
    scan, used = scan_faces(model, faces, chosen, aligned)
    overlap.add_pictures(used, scan.pictures)
    if overlap.numbers_are_ambiguous and task == "auto":
        raise MlffError(
            "people here have numbers, not names: say with --task closed that they are those "
            "the model was trained on, or with --task open that they are others"
        )
    new = ~faces.take(used).find_copies(scan.pictures, ONCE) & ~overlap.trained[used]
    classes = overlap.classes(trust_numbers=task == "closed")
    inputs = Inputs(model, len(scan.failures))

    own = np.where(classes < len(model.people), classes, -1)
    familiar = new & (own[used] >= 0) & (task != "open")
    if familiar.any() and isinstance(model, FaceModel):
        failures = {int(chosen[at]): error for at, error in scan.failures.items()}
        features = scan.features_of(familiar)
        known = KnownPeople(faces, own, used[familiar], features, failures, overlap.of_photos())
        inputs = replace(inputs, known=known)

    strange = new & (classes[used] < 0) & (task != "closed")
    others = faces.take(used[strange]).compact()
    if 1 < len(others.people) < len(others):
        features, seen = scan.features_of(strange), overlap.of_people(used[strange])
        drawn = replace(draw_pairs(others), images=list(others.photos()))
        pairs = ScannedPairs(drawn, features, {}, seen)
        inputs = replace(inputs, strangers=Strangers(others, features, seen), pairs=pairs)

    if not (inputs.known or inputs.strangers):
        raise MlffError(
            f"nothing to evaluate: the model trained on {overlap.trained.sum()} of {len(faces)} "
            "photos; it needs new photos of its people, or several photos each of other people"
        )
    return inputs


def _worth_embedding(faces: Faces, overlap: Overlap, task: str) -> Indices:
    """The photos that their files' content and their names do not rule out."""
    fresh = ~faces.find_copies(overlap.digests, ONCE) & ~overlap.trained
    strange = overlap.classes(trust_numbers=task == "closed") < 0
    if task != "closed" and strange.any():
        require("sklearn", "eval")  # before the photos are embedded, which takes long
    if task == "open":
        fresh &= strange
    elif task == "closed" and not strange.all():  # otherwise the pictures may yet show who is known
        fresh &= ~strange
    return np.flatnonzero(fresh)

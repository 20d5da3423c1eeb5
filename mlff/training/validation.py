"""`--validate`: figures on other people while a run trains, and the best model so far."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from ..data.bin_pairs import read_bin_pairs
from ..data.content import UNREADABLE, Digests, file_digest
from ..data.faces import Faces, digest_of_path
from ..data.names import are_numbers, name_key
from ..data.pair_lists import read_pairs
from ..data.pairs import Pairs
from ..data.sources import open_faces
from ..errors import MlffError, require
from ..evaluation import metrics
from ..evaluation.all_pairs import true_accept_rate
from ..files import StrPath, replacing
from ..models.model import FaceModel
from ..models.scanning import alignment_of, report_failures
from .folder import RunFolder

log = logging.getLogger(__name__)

MAX_PHOTOS, MAX_PHOTOS_EACH = 3000, 10
RATE = 1e-3  # of false accepts, unless there are too few pairs to measure it


def _open(path: Path, data: StrPath | Faces) -> Faces | Pairs:
    if path.suffix.lower() == ".bin":
        return read_bin_pairs(path)
    if not path.is_file() or path.suffix.lower() == ".rec":
        return open_faces(path)
    in_folder = not isinstance(data, Faces) and Path(data).is_dir()
    try:
        return read_pairs(path, Path(data) if in_folder else path.parent)  # type: ignore[arg-type]
    except MlffError as as_pairs:
        try:
            return open_faces(path)
        except MlffError as as_list:
            raise MlffError(
                f"validate: neither pairs ({as_pairs}) nor a list of photos ({as_list})"
            ) from None


class Validation:
    def __init__(self, path: str, data: StrPath | Faces, folder: RunFolder) -> None:
        self.path, self.folder, self.data = path, folder, _open(Path(path), data)
        self._reported, self._names = False, self.data.people or []
        if isinstance(self.data, Faces):
            self._digests, self.data = self.data.digests(), self._sample(self.data)
            counts = np.bincount(self.data.labels)
            strangers = int(counts.sum() ** 2 - counts @ counts) // 2
            self._rate = max(RATE, min(metrics.measurable_rates(strangers), default=0.1))
        else:
            require("sklearn", "eval")
            files = self.data.images
            digests = [file_digest(x) if isinstance(x, bytes) else digest_of_path(x) for x in files]
            self._digests = np.array(digests)

    def refuse(self, people: list[str], photos: Digests) -> None:
        """Raises if it has any of these, which are trained on or held out."""
        trained = set() if are_numbers(people) else set(map(name_key, people))
        if known := sorted({name for name in self._names if name_key(name) in trained}):
            cause = f"{len(known)} of its people, such as {known[0]}, are trained on"
        elif shared := np.isin(self._digests[self._digests != UNREADABLE], photos).sum():
            cause = f"{shared} of its photos are of people who are trained on"
        else:
            return
        raise MlffError(
            f"validate: {self.path}: {cause}; keep them apart, with --people for example"
        )

    def _sample(self, faces: Faces) -> Faces:
        """People with several photos come first."""
        faces, rng = (
            faces.take(~faces.find_copies(faces.digests(), "each counts once")),
            np.random.default_rng(0),
        )
        faces = faces.take(faces.shuffled_places(rng) < MAX_PHOTOS_EACH).compact()
        counts = np.bincount(faces.labels)
        if len(counts) < 2 or counts.max() < 2:
            raise MlffError(f"validate: {self.path} needs two people, and one with two photos")
        order = (counts == 1) + rng.random(len(counts))
        return faces.take(np.argsort(order[faces.labels], kind="stable")[:MAX_PHOTOS])

    @property
    def measure(self) -> str:
        return f"TAR at FAR {self._rate:g}" if isinstance(self.data, Faces) else "accuracy"

    def score(self, model: FaceModel) -> float:
        data = self.data
        if isinstance(data, Faces):
            images, aligned = list[Any](data.photos()), alignment_of(data, None)
        else:
            images, aligned = data.images, isinstance(data.images[0], bytes) or None
        templates, failures = model.embed_each(images, aligned=aligned)
        if not self._reported:
            report_failures(failures, len(images))
            self._reported = True
        if isinstance(data, Faces):
            return true_accept_rate(templates, np.delete(data.labels, list(failures)), self._rate)
        pairs = data.without(failures)
        scores = (templates[pairs.first] * templates[pairs.second]).sum(1)
        return metrics.verification(scores, pairs.same, pairs.folds).accuracy

    def history(self) -> list[dict[str, Any]]:
        """A row for each validation so far: its epoch, step and score."""
        if not self.folder.validations.exists():
            return []
        try:
            return [dict(row) for row in json.loads(self.folder.validations.read_text())]
        except (ValueError, TypeError) as error:
            raise MlffError(f"{self.folder.validations}: this is damaged; remove it") from error

    def best(self) -> dict[str, Any] | None:
        """The later of equals."""
        return max(reversed(self.history()), key=lambda row: row["score"], default=None)

    def record(self, model: FaceModel, epoch: int, step: int) -> float:
        """Scores the model, and keeps it if no earlier one was better."""
        score, best = self.score(model), self.best()
        if is_best := best is None or score >= best["score"]:
            model.save(self.folder.best)
        rows = [*self.history(), {"epoch": epoch, "step": step, "score": score}]
        with replacing(self.folder.validations) as draft:
            draft.write_text(json.dumps(rows, indent=1) + "\n")
        remark = ", the best so far" if is_best else ""
        log.info("Epoch %d: validation %s %.2f%%%s.", epoch, self.measure, 100 * score, remark)
        return score

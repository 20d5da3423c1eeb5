"""Templates for files and folders, where one bad photo must not cost the rest."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..data.faces import Faces
from ..data.folders import find_images
from ..data.sources import as_faces
from ..errors import MlffError
from ..files import StrPath, check_replaceable, replacing
from ..models.model import FaceModel, Failures, Templates
from ..models.scanning import report_failures, scan_faces
from .gallery import Gallery, Identity

KEYS = {"version", "paths", "templates", "failed", "model"}


def check_templates_target(path: StrPath) -> None:
    def is_ours(existing: Path) -> bool:
        with np.load(existing) as file:
            return set(file) == KEYS

    check_replaceable(path, "templates file", is_ours)


@dataclass(frozen=True)
class Embedded:
    paths: list[str]
    templates: Templates
    failed: dict[str, str]  # the cause, by path
    model: FaceModel

    def save(self, path: StrPath) -> None:
        check_templates_target(path)
        with replacing(path, private=True) as draft, draft.open("wb") as file:
            failed = np.array(list(self.failed), str)
            np.savez(
                file,
                version=1,
                paths=self.paths,
                templates=self.templates,
                failed=failed,
                model=self.model.fingerprint(),
            )


def expand(photos: Iterable[StrPath]) -> list[Path]:
    """Each folder is replaced by the images below it."""
    given = list(map(Path, photos))
    paths = [image for path in given for image in (find_images(path) if path.is_dir() else [path])]
    if not paths:
        raise MlffError(
            f"found no images in {', '.join(map(str, given))}" if given else "no photos were named"
        )
    return list(dict.fromkeys(paths))


def embed_photos(
    model: FaceModel, photos: Iterable[StrPath], aligned: bool | None = None
) -> Embedded:
    paths = list(map(str, expand(photos)))
    templates, failures = model.embed_each(paths, aligned=aligned)
    usable, failed = _outcomes(paths, failures)
    return Embedded(usable, templates, failed, model)


def identify_photos(
    gallery: Gallery, photos: Iterable[StrPath], top: int, aligned: bool | None = None
) -> tuple[dict[str, Identity], dict[str, str]]:
    """By path: who is in each photo, and why the others cannot be used."""
    paths = list(map(str, expand(photos)))
    identities, failures = gallery.identify_each(paths, top, aligned=aligned)
    usable, failed = _outcomes(paths, failures)
    return dict(zip(usable, identities, strict=True)), failed


def _outcomes(paths: list[str], failures: Failures) -> tuple[list[str], dict[str, str]]:
    report_failures(failures, len(paths))
    usable = [path for index, path in enumerate(paths) if index not in failures]
    return usable, {paths[index]: str(error) for index, error in failures.items()}


def enroll_people(gallery: Gallery, data: StrPath | Faces, aligned: bool | None = None) -> int:
    faces = as_faces(data)
    scan, used = scan_faces(gallery.model, faces, np.arange(len(faces)), aligned)
    return gallery.add_scan([faces.people[label] for label in faces.labels[used]], scan)

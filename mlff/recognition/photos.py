"""Templates for files and folders, where one bad photo must not cost the rest."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data.faces import Faces
from ..data.folders import find_images
from ..data.sources import as_faces
from ..errors import MlffError, PoorFaceError
from ..files import StrPath, check_replaceable, replacing
from ..models.embedder import Embedder, Failures, Templates
from ..models.scanning import alignment_of, report_failures
from .gallery import Gallery
from .naming import Identity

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
    model: Embedder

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
    model: Embedder, photos: Iterable[StrPath], aligned: bool | None = None
) -> Embedded:
    paths = list(map(str, expand(photos)))
    templates, failures = model.embed_each(paths, aligned=aligned)
    usable, failed = _outcomes(paths, failures)
    return Embedded(usable, templates, failed, model)


def identify_photos(
    gallery: Gallery, photos: Iterable[StrPath], top: int, **options: Any
) -> tuple[dict[str, list[Identity]], dict[str, str]]:
    """By path: who is in each photo, the subject first, and why the others cannot be used."""
    paths, found = list(map(str, expand(photos))), dict[int, list[Identity]]()
    identities, failures = gallery.identify_each(paths, top, everyone=True, **options)
    for identity in identities:
        assert identity.face
        found.setdefault(identity.face.image, []).append(identity)
    for position in [at for at, faces in found.items() if all(x.refusal for x in faces)]:
        failures[position] = PoorFaceError(f"{paths[position]}: {found.pop(position)[0].refusal}")
    usable, failed = _outcomes(paths, dict(sorted(failures.items())))
    return dict(zip(usable, found.values(), strict=True)), failed


def _outcomes(paths: list[str], failures: Failures) -> tuple[list[str], dict[str, str]]:
    report_failures(failures, len(paths))
    usable = [path for index, path in enumerate(paths) if index not in failures]
    return usable, {paths[index]: str(error) for index, error in failures.items()}


def enroll_photos(
    gallery: Gallery, person: str, photos: Iterable[StrPath], aligned: bool | None = None
) -> tuple[int, dict[str, str]]:
    """As `Gallery.enroll`, and with why photos were left out, by path."""
    paths = list(map(str, expand(photos)))
    added, failures = gallery.enroll_each(
        [person] * len(paths), paths, aligned=aligned, strict=True
    )
    return added, _outcomes(paths, failures)[1]


def enroll_people(
    gallery: Gallery, data: StrPath | Faces, aligned: bool | None = None
) -> tuple[int, dict[str, str]]:
    """How many templates were new, and by name why photos were left out."""
    faces = as_faces(data)
    people, photos = [faces.people[label] for label in faces.labels], list(faces.photos())
    added, failures = gallery.enroll_each(people, photos, aligned=alignment_of(faces, aligned))
    report_failures(failures, len(photos))
    return added, {str(photos[position]): str(error) for position, error in failures.items()}

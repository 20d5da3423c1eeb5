"""Templates for files and folders, where one bad photo must not cost the rest."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..data.sources import find_images, open_faces
from ..errors import MlffError
from ..files import StrPath, replacing
from ..models.coverage import report_failures, usable_features
from ..models.model import FaceModel, Templates
from .gallery import Gallery


@dataclass(frozen=True)
class Embedded:
    paths: list[str]
    templates: Templates
    failed: dict[str, str]  # the cause, by path
    model: FaceModel

    def save(self, path: StrPath) -> None:
        with replacing(path) as draft:
            draft.touch(0o600)  # templates are biometric data
            with draft.open("wb") as file:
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
    report_failures(failures, len(paths))
    usable = [path for index, path in enumerate(paths) if index not in failures]
    failed = {paths[index]: str(error) for index, error in failures.items()}
    return Embedded(usable, templates, failed, model)


def enroll_people(gallery: Gallery, data: StrPath, aligned: bool | None = None) -> int:
    features, faces = usable_features(gallery.model, open_faces(data), aligned)
    templates = gallery.model.network.templates(features).cpu().numpy()
    return gallery.add([faces.people[label] for label in faces.labels], templates)

"""What `mlff cluster` writes: each person's crops and contact sheet, and a list for their names."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ..data.content import Origin, digest
from ..data.faces import digest_of_path
from ..data.folders import OUTPUT_MARKER
from ..data.images import read_image, resize
from ..errors import MlffError
from ..faces.alignment import CROP, TEMPLATE, warp
from ..models.embedder import Face

NAMES, FACES = "people.csv", "faces.csv"
COLUMNS, ON_A_SHEET = 10, 100


def check_empty(out: Path) -> None:
    """An earlier run's list may have names typed into it."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise MlffError(f"{out}: this holds files already; name a new folder with --out")


def write_clusters(
    people: list[list[Face]], photos: Sequence[Path], out: Path, whole: bool = False
) -> list[str]:
    """Returns each person's folder's name. With `whole`, a face is its whole photo."""
    check_empty(out)
    out.mkdir(parents=True, exist_ok=True)
    out.chmod(0o700)
    (out / OUTPUT_MARKER).touch()
    names = [f"person-{number:0{len(str(len(people)))}}" for number in range(1, len(people) + 1)]
    crops: dict[Face, str] = {}
    by_photo = defaultdict(list)
    for name, faces in zip(names, people, strict=True):
        (out / name).mkdir()
        centre = np.mean([face.template for face in faces], 0)
        # The least typical come last, where a mistake is easy to find.
        for number, face in enumerate(sorted(faces, key=lambda x: -x.template @ centre), 1):
            crops[face] = f"{name}/{number:0{len(str(len(faces)))}}.png"
            by_photo[face.image].append(face)

    def write_crops(position: int) -> None:
        pixels, content = read_image(photos[position]), digest_of_path(photos[position])
        for face in by_photo[position]:
            crop = pixels if whole else warp(pixels, face.landmarks, TEMPLATE, CROP)
            # Faces that share a photo must not pass for copies of each other.
            own = (
                content
                if len(by_photo[position]) == 1
                else digest(f"{content} {face.box}".encode())
            )
            _save(
                Image.fromarray(crop),
                out / crops[face],
                compress_level=1,
                pnginfo=Origin(own, 0).chunk(),
            )

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(write_crops, by_photo))
        list(pool.map(lambda name: _write_sheet(out / name), names))
    # A whole path starts with no character that a spreadsheet would take for a formula.
    places = [
        (x, photos[face.image].absolute(), *map(round, face.box)) for face, x in crops.items()
    ]
    _write_table(out / FACES, [("crop", "photo", "left", "top", "right", "bottom"), *places])
    counts = [(name, len(faces), "") for name, faces in zip(names, people, strict=True)]
    _write_table(out / NAMES, [("folder", "faces", "name"), *counts])
    return names


def _write_sheet(folder: Path) -> None:
    files = sorted(folder.iterdir())
    shown = [
        files[i]
        for i in np.linspace(0, len(files) - 1, min(len(files), ON_A_SHEET)).round().astype(int)
    ]
    size = min(COLUMNS, len(shown)) * CROP, -(-len(shown) // COLUMNS) * CROP
    sheet = Image.new("RGB", size, "white")
    for place, file in enumerate(shown):
        row, column = divmod(place, COLUMNS)
        sheet.paste(Image.fromarray(resize(read_image(file), CROP)), (column * CROP, row * CROP))
    _save(sheet, folder.with_suffix(".jpg"), quality=90)


def _save(image: Image.Image, path: Path, **options: object) -> None:
    path.touch(0o600)
    image.save(path, None, **options)


def _write_table(path: Path, rows: Sequence[Sequence[object]]) -> None:
    path.touch(0o600)
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(rows)

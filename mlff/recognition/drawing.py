"""Copies of photos, with a box and a name on each face."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ..data.content import digest
from ..data.folders import OUTPUT_MARKER
from ..data.images import read_image
from ..files import StrPath, check_replaceable, replacing
from .naming import Identity

MARK = b"mlff drawing"
NAMED, UNKNOWN = (0, 140, 60), (200, 40, 40)


def _mark(photo: StrPath) -> bytes:
    return b"%s %d" % (MARK, digest(os.fsencode(Path(photo).resolve())))


def _comment(path: Path) -> bytes:
    with Image.open(path, formats=["JPEG"]) as image:
        return image.info.get("comment", b"")


def drawing_targets(photos: Iterable[Path], folder: StrPath) -> dict[str, Path]:
    """A JPEG file in `folder` for each photo, which replaces only that photo's earlier drawing.
    Raises if a file of that name is no drawing."""
    targets, taken, numbers = {}, set(), Counter[str]()
    for photo in photos:
        while True:
            numbers[key := photo.stem.casefold()] += 1
            target = Path(folder, f"{photo.stem}{f'-{numbers[key]}' * (numbers[key] > 1)}.jpg")
            check_replaceable(target, "drawing", lambda x: _comment(x).startswith(MARK))
            is_free = (
                not target.exists() or not target.stat().st_size or _comment(target) == _mark(photo)
            )
            if is_free and target.name.casefold() not in taken:
                break
        taken.add(target.name.casefold())
        targets[str(photo)] = target
    return targets


def _drawable(text: str) -> str:
    """Pillow's own font has no accents."""
    return "".join(x for x in unicodedata.normalize("NFKD", text) if not unicodedata.combining(x))


def draw(photo: StrPath, identities: Iterable[Identity], target: Path) -> None:
    image = Image.fromarray(read_image(photo))
    pen, min_size = ImageDraw.Draw(image), max(12, max(image.size) // 80)
    for identity in identities:
        if identity.face is None:
            continue
        label = _drawable(identity.label)
        left, top, right, bottom = identity.face.box
        colour, size = NAMED if identity.person else UNKNOWN, max(min_size, (right - left) // 7)
        pen.rectangle((left, top, right, bottom), outline=colour, width=int(size // 6))
        font = ImageFont.load_default(size)
        x = max(0, min(left, image.width - pen.textlength(label, font)))
        corner = x, min(bottom, image.height - 1.3 * size)
        pen.rectangle(pen.textbbox(corner, label, font, stroke_width=2), colour)
        pen.text(corner, label, "white", font)
    if not target.parent.exists():
        target.parent.mkdir(0o700, parents=True)
        (target.parent / OUTPUT_MARKER).touch()
    with replacing(target, private=True) as draft:
        image.save(draft, "JPEG", quality=90, comment=_mark(photo))

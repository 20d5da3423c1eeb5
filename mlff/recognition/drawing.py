"""Copies of photos, with a box and a name on each face."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ..data.images import read_image
from ..files import StrPath, check_replaceable, replacing
from .naming import Identity

MARK = b"mlff drawing"
NAMED, UNKNOWN = (0, 140, 60), (200, 40, 40)


def _is_ours(path: Path) -> bool:
    with Image.open(path, formats=["JPEG"]) as image:
        return image.info.get("comment") == MARK


def drawing_targets(photos: Iterable[Path], folder: StrPath) -> dict[str, Path]:
    """A JPEG file in `folder` for each photo. Raises if one would replace another file."""
    targets, taken = {}, set()
    for photo in photos:
        stem, number = photo.stem, 1
        while stem.casefold() in taken:
            stem = f"{photo.stem}-{(number := number + 1)}"
        taken.add(stem.casefold())
        targets[str(photo)] = Path(folder, f"{stem}.jpg")
        check_replaceable(targets[str(photo)], "drawing", _is_ours)
    return targets


def draw(photo: StrPath, identities: Iterable[Identity], target: Path) -> None:
    image = Image.fromarray(read_image(photo))
    pen, least = ImageDraw.Draw(image), max(12, max(image.size) // 80)
    for identity in identities:
        if identity.face is None:
            continue
        left, top, right, bottom = identity.face.box
        colour, size = NAMED if identity.person else UNKNOWN, max(least, (right - left) // 7)
        pen.rectangle((left, top, right, bottom), outline=colour, width=int(size // 6))
        font = ImageFont.load_default(size)
        x = max(0, min(left, image.width - pen.textlength(identity.label, font)))
        corner = x, min(bottom, image.height - 1.3 * size)
        pen.rectangle(pen.textbbox(corner, identity.label, font, stroke_width=2), colour)
        pen.text(corner, identity.label, "white", font)
    with replacing(target, private=True) as draft:
        image.save(draft, "JPEG", quality=90, comment=MARK)

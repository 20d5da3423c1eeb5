"""A picture of faces, two by two, under headings and above captions."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from ..data.images import Pixels, resize
from ..files import replacing

SOFTWARE = "MLFF mistakes"
COLUMNS = 4
FACE, GAP, MARGIN, LINE, HEADING = 128, 4, 20, 17, 32  # pixels
CARD_WIDTH, CARD_HEIGHT = 2 * FACE + GAP + MARGIN, FACE + GAP + 2 * LINE + MARGIN


@dataclass(frozen=True)
class Card:
    faces: tuple[Pixels | None, Pixels | None]  # None leaves a grey square
    names: tuple[str, str]
    caption: str


def is_sheet(path: Path) -> bool:
    with Image.open(path, formats=["PNG"]) as picture:
        return picture.info.get("Software") == SOFTWARE


def _legible(name: str) -> str:
    """Pillow's own font has little more than ASCII."""
    letters = (x for x in unicodedata.normalize("NFKD", name) if not unicodedata.combining(x))
    return "".join(x if " " <= x <= "~" else "?" for x in letters)


def draw_sheet(path: Path, sections: dict[str, list[Card]]) -> None:
    """`sections` has the cards under each heading."""
    heights = [HEADING + -(-len(x) // COLUMNS) * CARD_HEIGHT for x in sections.values()]
    sheet = Image.new("RGB", (MARGIN + COLUMNS * CARD_WIDTH, MARGIN + sum(heights)), "white")
    pen, top = ImageDraw.Draw(sheet), MARGIN
    large, medium, small = map(ImageFont.load_default, (18, 13, 11))

    def fitted(name: str) -> str:
        """Files' names differ at their ends."""
        text = _legible(name)[-60:]
        while pen.textlength(text, small) > FACE:
            text = "..." + text[4:]
        return text

    for (heading, cards), height in zip(sections.items(), heights, strict=True):
        pen.text((MARGIN, top), heading, "black", large)
        for index, card in enumerate(cards):
            row, column = divmod(index, COLUMNS)
            left, y = MARGIN + column * CARD_WIDTH, top + HEADING + row * CARD_HEIGHT
            for x, face, name in zip(
                (left, left + FACE + GAP), card.faces, card.names, strict=True
            ):
                tile = "lightgrey" if face is None else Image.fromarray(resize(face, FACE))
                sheet.paste(tile, (x, y, x + FACE, y + FACE))
                pen.text((x, y + FACE + GAP), fitted(name), "dimgrey", small)
            pen.text((left, y + FACE + GAP + LINE), card.caption, "black", medium)
        top += height
    info = PngInfo()
    info.add_text("Software", SOFTWARE)
    with replacing(path, private=True) as draft:
        sheet.save(draft, "PNG", pnginfo=info)

"""`python docs/drawn_faces.py MODEL` makes named.jpg: what `identify --draw` writes for a drawing.

The faces are drawn here, so that the manual shows nobody's photo.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mlff.cli import main

SIDE, SHRINK = 720, 3  # drawn large and then shrunk, for smooth edges
PEOPLE = {  # skin, hair, shirt, where the hair ends, and half the width of the face
    "Ann": ("#f0c4a0", "#8a3d1c", "#2f7f86", 600, 150),
    "Ben": ("#8d5a3b", "#1d1714", "#d9a02c", 330, 165),
    "a stranger": ("#e2ad83", "#b9b9bd", "#5a5fa8", 400, 158),
}


def portrait(skin, hair, shirt, hair_end, half):
    image = Image.new("RGB", (SIDE, SIDE), "#e6edf2")
    pen, middle = ImageDraw.Draw(image), SIDE // 2

    def oval(x, y, width, height, colour):
        pen.ellipse((middle + x - width, y - height, middle + x + width, y + height), colour)

    shade = tuple(int(0.8 * x) for x in Image.new("RGB", (1, 1), skin).getpixel((0, 0)))
    pen.rounded_rectangle((middle - half - 25, 90, middle + half + 25, hair_end), 170, hair)
    oval(0, 800, 290, 215, shirt)
    oval(0, 555, 68, 85, shade)
    oval(0, 345, half, 200, skin)
    pen.chord((middle - half, 115, middle + half, 325), 180, 360, hair)
    for x in -66, 66:
        pen.arc((middle + x - 45, 268, middle + x + 45, 320), 210, 330, hair, 11)
        oval(x, 316, 32, 19, shade)
        oval(x, 319, 29, 14, "white")
        oval(x, 318, 15, 15, "#33241c")
    pen.polygon([(middle, 335), (middle - 27, 405), (middle + 27, 405)], shade)
    oval(0, 403, 29, 11, shade)
    pen.chord((middle - 60, 420, middle + 60, 488), 0, 180, "#a23c3c")
    pen.chord((middle - 48, 442, middle + 48, 468), 0, 180, "white")
    # Without grain, flat colours are refused as too blocky.
    pixels = np.asarray(image.reduce(SHRINK))
    grain = np.random.default_rng(0).normal(0, 3, (*pixels.shape[:2], 1))
    return Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))


if __name__ == "__main__":
    model, side = sys.argv[1], SIDE // SHRINK
    with tempfile.TemporaryDirectory() as folder:
        gallery, party = f"{folder}/gallery.db", Image.new("RGB", (side * len(PEOPLE), side))
        for place, (name, looks) in enumerate(PEOPLE.items()):
            party.paste(image := portrait(*looks), (place * side, 0))
            if name != "a stranger":
                image.save(photo := f"{folder}/{name}.png")
                main(["enroll", model, gallery, "--add", name, photo])
        party.save(photo := f"{folder}/party.png")
        # Drawings are more alike than people are, so the model's own threshold is too low.
        main(["identify", model, gallery, photo, "--draw", f"{folder}/out", "--threshold", "0.98"])
        shutil.copyfile(f"{folder}/out/party.jpg", Path(__file__).with_name("named.jpg"))

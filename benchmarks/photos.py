"""`python -m benchmarks.photos DATA MODEL [PART …]`: accuracy on real photos, as the docs give it.

DATA holds `lfw/` and `lfw-photos/`. MODEL is what `mlff.load` takes, or `face_recognition`.
Everything but `thresholds` and `pairs` uses only View 1's test people, or the 120 whole photos.
"""

import argparse
import json
import logging
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

import mlff
from mlff.faces.quality import pair_quality
from mlff.process import reusing_freed_memory

from .photo_peer import FaceRecognition


def _noise(image):
    seed = int(np.asarray(image).sum())
    return Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(112, 112, 3), dtype="u1")
    )


SPOILED = {
    "clean": lambda x: x,
    "a tenth as bright": lambda x: x.point(lambda value: value // 10),
    "tilted 30°": lambda x: x.rotate(30, Image.Resampling.BILINEAR),
    "tilted 45°": lambda x: x.rotate(-45, Image.Resampling.BILINEAR),
    "sideways": lambda x: x.rotate(90),
    "upside down": lambda x: x.rotate(180),
    "blurred by 1.5 px": lambda x: x.filter(ImageFilter.GaussianBlur(1.5)),
    "blurred by 3 px": lambda x: x.filter(ImageFilter.GaussianBlur(3)),
    "blurred by 5 px": lambda x: x.filter(ImageFilter.GaussianBlur(5)),
    "shrunk to 112 px": lambda x: x.resize((112, 112)),
    "shrunk to 100 px": lambda x: x.resize((100, 100)),
    "shrunk to 40 px": lambda x: x.resize((40, 40)),
    "noise": _noise,
}


class Ours:
    def __init__(self, name):
        self.model = mlff.load(name)

    def read(self, images):
        """A face for each image, or None."""
        found = {x.image: x for x in self.model.faces_of_each(images, wanted="subject")[0]}
        return [found.get(position) for position in range(len(images))]

    def matches(self, first, second):
        """What `mlff.verify` would say of each pair."""
        threshold = cache(lambda quality: self.model.calibration.threshold(quality=quality))

        def match(a, b):
            return a.template @ b.template > threshold(pair_quality(a.quality, b.quality))

        return np.array([[bool(a and b and match(a, b)) for b in second] for a in first])

    def pairs(self, lfw):
        result = mlff.evaluate(self.model, lfw / "faces", pairs=lfw / "pairs.txt")
        return result.accuracy, result.unusable_images

    def namer(self, enrolled):
        """From each person's photos to a function from photos to names."""
        folder = tempfile.TemporaryDirectory()
        gallery = mlff.Gallery(Path(folder.name, "gallery.db"), self.model)
        for person, photos in enrolled.items():
            gallery.enroll_each([person] * len(photos), photos)

        def name(photos, folder=folder):
            found = {x.face.image: x.person for x in gallery.identify_each(photos)[0]}
            return [found.get(position) for position in range(len(photos))]

        return name

    def cluster(self, photos):
        """Of the subjects; a photo with none is alone."""
        labels = np.arange(len(photos)) + len(photos)
        for label, faces in enumerate(mlff.cluster(self.model, photos)):
            labels[[x.image for x in faces if x.score == 1]] = label
        return labels


def people_of(data, part):
    names = (data / f"lfw/peopleDev{part}.txt").read_text().splitlines()[1:]
    return {x: sorted((data / "lfw/faces" / x).iterdir()) for x, _ in map(str.split, names)}


def thresholds(data, system):
    faces = mlff.open_faces(data / "lfw/faces")
    mlff.calibrate(system.model, faces.take(faces.is_of(people_of(data, "Train"))).compact())
    fitted = system.model.calibration
    table = {f"{1e-3 / n:g}": round(fitted.threshold(n), 4) for n in (1, 10, 100, 1000)}
    return table | {"lowest measured": fitted.lowest_measured, "pairs": fitted.pairs}


def pairs(data, system):
    accuracy, refused = system.pairs(data / "lfw")
    return {"accuracy": accuracy, "refused photos": refused}


def gallery(data, system):
    """The 15 people with the most photos: 20 each to enrol, and up to 10 more to name. Every other
    person's first photo is a stranger."""
    people = sorted(people_of(data, "Test").items(), key=lambda item: -len(item[1]))
    name = system.namer({person: photos[:20] for person, photos in people[:15]})
    truth, new = zip(
        *((x, photo) for x, photos in people[:15] for photo in photos[20:30]), strict=True
    )
    named, strangers = name(new), name([photos[0] for _, photos in people[15:]])
    return {
        "new photos": len(new),
        "named": float(np.mean(np.array(named) == np.array(truth))),
        "misnamed": sum(x not in (None, y) for x, y in zip(named, truth, strict=True)),
        "strangers": len(strangers),
        "strangers named": sum(map(bool, strangers)),
    }


def spoiled(data, system):
    """A spoiled photo against the person's other photos, clean; and against strangers' photos that
    are spoiled in the same way."""
    paths = sorted((data / "lfw-photos/photos").glob("*/*"))
    names, images = np.array([x.parent.name for x in paths]), list(map(Image.open, paths))
    same, clean, rows = names[:, None] == names, system.read(images), {}
    for title, spoil in SPOILED.items():
        faces = system.read(list(map(spoil, images)))
        own = system.matches(faces, clean)[same & ~np.eye(len(paths), dtype=bool)].mean()
        strangers = system.matches(faces, faces)[~same].mean()
        refused = np.mean([x is None for x in faces])
        rows[title] = f"own {own:.1%}, strangers {strangers:.2%}, refused {refused:.0%}"
    return rows


def clusters(data, system):
    people = people_of(data, "Test").values()
    truth = np.repeat(np.arange(len(people)), list(map(len, people)))
    labels = system.cluster([photo for photos in people for photo in photos])

    def together(x):
        counts = np.unique(x, return_counts=True)[1]
        return (counts * (counts - 1)).sum()

    right = together(labels * len(people) + truth)
    return {
        "faces": len(truth),
        "precision": right / together(labels),
        "recall": right / together(truth),
    }


PARTS = {part.__name__: part for part in (pairs, gallery, spoiled, clusters, thresholds)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("parts", nargs="*", default=list(PARTS)[:4])
    options = parser.parse_args()
    logging.getLogger("mlff").setLevel(logging.ERROR)
    system = FaceRecognition() if options.model == "face_recognition" else Ours(options.model)
    with reusing_freed_memory():
        for part in options.parts:
            figures = PARTS[part](options.data, system)
            print(part, json.dumps(figures, indent=1, ensure_ascii=False), flush=True)

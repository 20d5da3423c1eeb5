"""Finds a photo's subject with YuNet, and warps the face to the five-point template."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import ImageError, MlffError, NoFaceError, require
from ..files import StrPath, replacing
from .images import Pixels, read_image
from .sources import ALIGNED_MARKER, find_images

Points = NDArray[np.floating[Any]]

CROP = 112
# Eyes, nose and corners of the mouth, the image's left first.
TEMPLATE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
HUB_FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
LEAST_SCORE = 0.6
# YuNet knows faces of about 10 to 300 pixels, so a photo is searched at these longest sides.
SEARCH_SIDES = 320, 800


class Detector:
    """The weights come from `file`, else the MLFF_DETECTOR variable, else Hugging Face."""

    def __init__(self, file: StrPath | None = None) -> None:
        self._file = file or os.environ.get("MLFF_DETECTOR")
        self._network: Any = None
        self._lock = threading.Lock()

    def _load(self) -> Any:
        cv2, file = require("cv2", "align"), self._file
        if not file:
            hub = require("huggingface_hub", "align")
            try:
                file = hub.hf_hub_download(*HUB_FILE)
            except Exception as error:  # the hub client raises many kinds
                source = "/".join(HUB_FILE)
                raise MlffError(
                    f"cannot download {source}; name a copy with --detector: {error}"
                ) from error
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        weights = np.fromfile(file, np.uint8)
        try:
            return cv2.FaceDetectorYN.create(
                "onnx", weights, np.empty(0, np.uint8), (320, 320), LEAST_SCORE
            )
        except cv2.error as error:
            raise MlffError(f"{file}: this is not YuNet's ONNX file") from error

    def _search(self, image: Image.Image, side: int, border: float = 0) -> Points:
        """Rows of x, y, width, height and five points, in the image's own pixels."""
        scale = side / max(image.size)
        small = image.resize([max(1, round(x * scale)) for x in image.size], reducing_gap=2)
        pad = round(border * side)
        after = [max(pad, 64 - length) for length in small.size[::-1]]
        canvas = np.pad(np.asarray(small)[..., ::-1], ((pad, after[0]), (pad, after[1]), (0, 0)))
        with self._lock:
            self._network = self._network or self._load()
            self._network.setInputSize(canvas.shape[1::-1])
            _, found = self._network.detect(canvas)
        if found is None:
            return np.empty((0, 14))
        return (found[:, :14] - pad * np.array([1, 1, 0, 0] + [1] * 10)) / scale

    def landmarks(self, pixels: Pixels) -> Points:
        """The subject's five points. The subject is the face with the greatest size × exp(-(4r)²),
        where r is its distance from the photo's centre as a share of the photo's sides."""
        image = Image.fromarray(pixels)
        sides = sorted({min(side, max(image.size)) for side in SEARCH_SIDES})
        faces = np.concatenate([self._search(image, side) for side in sides])
        if not len(faces):  # a face that fills the frame needs some room around it
            faces = self._search(image, 160, border=0.3)
        if not len(faces):
            raise NoFaceError("found no face")
        offset = (faces[:, :2] + faces[:, 2:4] / 2) / image.size - 0.5
        prominence = np.sqrt(faces[:, 2] * faces[:, 3]) * np.exp(-16 * np.square(offset).sum(1))
        return faces[prominence.argmax(), 4:].reshape(5, 2)

    def align(self, pixels: Pixels) -> Pixels:
        return warp(pixels, self.landmarks(pixels), TEMPLATE, CROP)


def warp(pixels: Pixels, points: Points, template: Points, size: int) -> Pixels:
    """A size × size crop, by the similarity transform that takes `points` nearest to `template`."""
    # With points as complex numbers a similarity is a·z + b. Pillow puts pixel centres at +0.5.
    source, target = ((x + 0.5) @ [1, 1j] for x in (points, template))
    a, b = np.linalg.lstsq(np.stack([source, np.ones_like(source)], 1), target, rcond=None)[0]
    shrink = max(1, int(1 / abs(a)))  # averaged first, or a large face would alias
    a, b = 1 / a / shrink, -b / a / shrink
    matrix = a.real, -a.imag, b.real, a.imag, a.real, b.imag
    image = Image.fromarray(pixels).reduce(shrink)
    return np.array(
        image.transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    )


def align_folder(
    photos: StrPath, out: StrPath, detector: Detector | None = None
) -> Iterator[tuple[Path, ImageError | None]]:
    """Writes each photo's crop as a PNG in the same place under `out`; yields each outcome."""
    photos, out, detector = Path(photos), Path(out), detector or Detector()
    first, second = photos.resolve(), out.resolve()
    if first.is_relative_to(second) or second.is_relative_to(first):
        raise MlffError(f"{out}: neither the photos' folder nor the crops' may be inside the other")
    if out.exists() and any(out.iterdir()) and not (out / ALIGNED_MARKER).exists():
        raise MlffError(f"{out}: this folder holds other files; name a new one")
    paths = [photos] if photos.is_file() else find_images(photos)
    if not paths:
        raise MlffError(f"{photos}: found no images")
    out.mkdir(parents=True, exist_ok=True)
    (out / ALIGNED_MARKER).write_text("version 1: five-point template, 112 x 112\n")
    targets: dict[Path, Path] = {}
    root = photos.parent if photos.is_file() else photos
    for path in paths:
        target = out / path.relative_to(root).with_suffix(".png")
        while target in targets:  # a.jpg and a.png
            target = target.with_stem(f"{target.stem}_")
        targets[target] = path

    def align_one(target: Path) -> tuple[Path, ImageError | None]:
        path = targets[target]
        try:
            crop = detector.align(read_image(path))
        except NoFaceError as error:
            return path, NoFaceError(f"{path}: {error}")
        except ImageError as error:
            return path, error
        with replacing(target) as draft:
            Image.fromarray(crop).save(draft, compress_level=1)
        return path, None

    with ThreadPoolExecutor() as pool:
        yield from pool.map(align_one, targets)

"""Finds a photo's subject with YuNet, and warps the face to the five-point template."""

import hashlib
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import MlffError, NoFaceError, require
from ..files import StrPath
from .images import Pixels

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
HUB_REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
HUB_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
MIN_SCORE = 0.6
OPENCV_ERRORS = 2  # its log level
# YuNet knows faces of about 10 to 300 pixels, so a photo is searched at these longest sides.
SEARCH_SIDES = 320, 800


def _download() -> str:
    hub, source = require("huggingface_hub", "align"), "/".join(HUB_FILE)
    try:
        file = hub.hf_hub_download(*HUB_FILE, revision=HUB_REVISION)
    except Exception as error:  # the hub client raises many kinds
        raise MlffError(
            f"cannot download {source}; name a copy with --detector: {error}"
        ) from error
    if hashlib.sha256(Path(file).read_bytes()).hexdigest() != HUB_SHA256:
        raise MlffError(f"{file}: this download of {source} has the wrong checksum; delete it")
    return file


class Detector:
    """The weights come from `file`, else the MLFF_DETECTOR variable, else Hugging Face."""

    def __init__(self, file: StrPath | None = None) -> None:
        self._file = file or os.environ.get("MLFF_DETECTOR")
        self._network: Any = None
        self._lock = threading.Lock()

    def _load(self) -> Any:
        cv2, file = require("cv2", "align"), self._file or _download()
        weights = np.fromfile(file, np.uint8)
        # OpenCV 5 warns of an option that the detector itself sets. Before 4.13 these are in cv2.
        logs = getattr(cv2.utils, "logging", cv2)
        level = logs.getLogLevel()
        logs.setLogLevel(min(level, OPENCV_ERRORS))
        try:
            return cv2.FaceDetectorYN.create(
                "onnx", weights, np.empty(0, np.uint8), (320, 320), MIN_SCORE
            )
        except cv2.error as error:
            raise MlffError(f"{file}: this is not YuNet's ONNX file") from error
        finally:
            logs.setLogLevel(level)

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

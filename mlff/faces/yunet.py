"""One pass of the YuNet detector (Wu, Peng and Yu 2023), through OpenCV."""

import os
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.images import Pixels
from ..errors import MlffError, require
from ..files import StrPath
from ..hub import HubFile

WEIGHTS = HubFile(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
MIN_SCORE = 0.5
MIN_SIDE, STRIDE = 64, 32
OPENCV_ERRORS = 2  # its log level
_LOADING = threading.Lock()


class NoDetectorError(MlffError):
    """OpenCV is not installed, or the weights cannot be downloaded."""


class YuNet:
    """The weights come from `file`, else the MLFF_DETECTOR variable, else Hugging Face."""

    def __init__(self, file: StrPath | None = None) -> None:
        self._file = file or os.environ.get("MLFF_DETECTOR")
        # A network serves one thread at a time, and takes longer to change its size than to run
        # on a small image. So small and large images each have their own.
        self._idle: dict[bool, list[Any]] = {False: [], True: []}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._file,)

    def _load(self) -> Any:
        try:
            cv2 = require("cv2", "align")
            self._file = self._file or WEIGHTS.fetch("name a copy with --detector")
        except MlffError as error:
            raise NoDetectorError(str(error)) from error
        weights = np.fromfile(self._file, np.uint8)
        # OpenCV 5 warns of an option that the detector itself sets. Before 4.13 these are in cv2.
        logs = getattr(cv2.utils, "logging", cv2)
        level = logs.getLogLevel()
        logs.setLogLevel(min(level, OPENCV_ERRORS))
        try:
            network = cv2.FaceDetectorYN.create(
                "onnx", weights, np.empty(0, np.uint8), (MIN_SIDE, MIN_SIDE), MIN_SCORE
            )
            network.detect(np.zeros((MIN_SIDE, MIN_SIDE, 3), np.uint8))
        except cv2.error as error:
            raise MlffError(f"{self._file}: this is not YuNet's ONNX file") from error
        finally:
            logs.setLogLevel(level)
        return network

    def __call__(self, pixels: Pixels) -> NDArray[np.float32]:
        """A row for each face: x, y, width, height, five points and the score."""
        height, width = (max(MIN_SIDE, -(-x // STRIDE) * STRIDE) for x in pixels.shape[:2])
        canvas = np.zeros((height, width, 3), np.uint8)
        canvas[: pixels.shape[0], : pixels.shape[1]] = pixels[..., ::-1]
        idle = self._idle[max(height, width) > 128]
        with _LOADING:
            network = idle.pop() if idle else self._load()
        if tuple(network.getInputSize()) != (width, height):
            network.setInputSize((width, height))
        _, found = network.detect(canvas)
        idle.append(network)
        return np.empty((0, 15), np.float32) if found is None else found

"""`mlff.load`: finds out what kind of model a name or a file is, and opens it."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import torch

from ..data.images import is_image
from ..devices import choose_device
from ..errors import MlffError
from ..faces.detection import Detector
from ..files import StrPath
from .backbones.timm import HUB_PREFIXES
from .embedder import Embedder, Precision
from .model import FaceModel, is_face_model, model_file, open_face_model
from .pretrained import dlib, insightface, onnx, timm
from .pretrained.base import Pretrained

log = logging.getLogger(__name__)

# A new kind is a module in `pretrained`, and a line in one of these.
NAMES: list[tuple[Callable[[str], bool], Callable[[str, torch.device], Embedder]]] = [
    (lambda name: name.lower() == "sface", onnx.open_sface),
    (lambda name: name.startswith(HUB_PREFIXES), timm.open_timm),
]
FILES: list[tuple[Callable[[bytes], bool], Callable[[Path, torch.device], Embedder]]] = [
    (is_face_model, open_face_model),
    (dlib.recognises, dlib.open_dlib),
    (insightface.recognises, insightface.open_insightface),
    (onnx.recognises, onnx.open_onnx),
]
# What people mistake for a model, by something in its first bytes.
OTHER_FILES = {
    b"SQLite format": "a gallery or another database; the model comes before the gallery",
    b"BZh": "compressed with bzip2; unpack it first",
    b"git-lfs": "a Git LFS pointer; download the file that it stands for",
    b"<!doctype html": "a web page; download the file itself",
    b"loss_mmod": "dlib's face detector, not its recognition model",
}
EXPECTED = (
    "sface, hf_hub:OWNER/NAME, a run, an ONNX file, InsightFace's backbone.pth or dlib's .dat"
)


def load(
    path: StrPath,
    *,
    device: str | torch.device | None = None,
    detector: StrPath | None = None,
    mirror: bool | None = None,
    precision: Precision = "auto",
) -> Embedder:
    """Opens a model. No code from a file is run.

    Args:
        path: "sface"; "hf_hub:OWNER/NAME" for a timm model; a run's folder or its model file; an
            ONNX file; InsightFace's `backbone.pth`; or dlib's recognition model.
        device: by default a GPU, if there is one.
        detector: YuNet's ONNX file; by default MLFF_DETECTOR, or else a download.
        mirror: whether to average each image with its mirror image; by default, as the model does.
        precision: "auto" runs a faster copy of the network, in bfloat16 where the hardware has it
            and the templates agree; "float32" runs the network as it is.

    Returns:
        The model. For a run, it is a `FaceModel`.
    """
    if precision not in get_args(Precision):
        raise MlffError(f"precision: got {precision!r}, expected auto or float32")
    with torch.random.fork_rng(devices=[]):
        model = _open(path, choose_device(device))
    model.detector, model.precision = Detector(detector), precision
    if mirror is not None and isinstance(model, (FaceModel, Pretrained)):
        model.mirror = mirror
    if isinstance(model, Pretrained) and (problem := model.read_calibration()):
        log.warning("%s", problem)
    return model


def _open(source: StrPath, device: torch.device) -> Embedder:
    path = model_file(source)
    if not path.is_file():
        for recognises_name, open_named in NAMES:
            if recognises_name(os.fspath(source)):
                return open_named(os.fspath(source), device)
        raise MlffError(f"{path}: there is no such face model file; expected {EXPECTED}")
    head = first_bytes(path)
    for recognises, open_file in FILES:
        if recognises(head):
            model = open_file(path, device)
            if isinstance(model, Pretrained):
                model.file = path.absolute()
            return model
    raise MlffError(f"{path}: this is {_describe(path, head)}")


def first_bytes(source: StrPath) -> bytes:
    """Enough of a model's file to tell its kind. A name on the hub has none."""
    if not (path := model_file(source)).is_file():
        return b""
    with path.open("rb") as file:
        return file.read(64)


def _describe(path: Path, head: bytes) -> str:
    if found := [what for mark, what in OTHER_FILES.items() if mark.lower() in head.lower()]:
        return found[0]
    if is_image(path):
        return "an image; the model comes before the photos"
    if "shape_predictor" in path.name:
        return "dlib's landmark model, not its recognition model"
    return f"{'not an MLFF face model, or damaged' if head else 'empty'}; expected {EXPECTED}"


def keep_calibration(model: Embedder, source: StrPath) -> Path:
    """Saves it where `load(source)` will find it, and returns that file."""
    if isinstance(model, Pretrained):
        model.save_calibration()
        return model.calibration_file
    assert isinstance(model, FaceModel)
    model.save(model_file(source))
    return model_file(source)

"""Face recognition by multi-layer feature fusion."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import AmbiguousFaceError, ImageError, MlffError, NoFaceError, PoorFaceError
from .version import installed_version

if TYPE_CHECKING:
    from .data.images import read_image
    from .data.sources import open_faces
    from .evaluation import evaluate
    from .models.embedder import Embedder, Face
    from .models.head import FusionHead
    from .models.loading import load
    from .models.model import FaceModel
    from .recognition.clustering import cluster
    from .recognition.export import export_onnx
    from .recognition.gallery import Gallery
    from .recognition.verification import calibrate, verify
    from .training.run import train
    from .training.settings import Settings

# Imported on first use, so that `mlff --help` does not wait for PyTorch.
_HOMES = {
    "Embedder": "models.embedder",
    "Face": "models.embedder",
    "FusionHead": "models.head",
    "FaceModel": "models.model",
    "cluster": "recognition.clustering",
    "Gallery": "recognition.gallery",
    "calibrate": "recognition.verification",
    "export_onnx": "recognition.export",
    "verify": "recognition.verification",
    "Settings": "training.settings",
    "evaluate": "evaluation",
    "load": "models.loading",
    "open_faces": "data.sources",
    "read_image": "data.images",
    "train": "training.run",
}
__all__ = [
    "AmbiguousFaceError",
    "Embedder",
    "Face",
    "FaceModel",
    "FusionHead",
    "Gallery",
    "ImageError",
    "MlffError",
    "NoFaceError",
    "PoorFaceError",
    "Settings",
    "calibrate",
    "cluster",
    "evaluate",
    "export_onnx",
    "load",
    "open_faces",
    "read_image",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return installed_version()
    if name not in _HOMES:
        raise AttributeError(f"module 'mlff' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)

"""One ONNX file from pixels to template."""

import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import MlffError, require
from ..files import StrPath, check_replaceable, replacing, utf8_name
from ..models.embedder import Embedder, check_model
from ..models.pretrained.onnx import EXPORT_KEYS, EXPORT_VERSION
from ..process import NO_TELEMETRY, environment_variable, only_errors_from
from ..results import Result

MAX_ERROR = 1e-3  # the distance between two templates of length 1


class Exported(Result):
    size: int
    aligned: bool
    threshold: float | None
    model: str  # its fingerprint
    largest_error: float


def _is_ours(path: Path) -> bool:
    found = require("onnx", "onnx").load_from_string(path.read_bytes()).metadata_props
    return {entry.key for entry in found} >= EXPORT_KEYS


def export_onnx(model: Embedder, path: StrPath) -> Exported:
    """Writes a model as one ONNX file, from uint8 RGB [N, S, S, 3] to float32 templates [N, D].

    The file is kept only if ONNX Runtime agrees with PyTorch on batches of 1, 2 and 7.

    Args:
        model: what `mlff.load` gives.
        path: the file. An earlier export is replaced, and no other file.

    Returns:
        The `size` S, the threshold, and the `largest_error` that the check found.
    """
    check_model(model)
    with environment_variable(*NO_TELEMETRY):
        return _export(model, path)


def _export(model: Embedder, path: StrPath) -> Exported:
    runtime = require("onnxruntime", "onnx")
    require("onnxscript", "onnx")
    check_replaceable(path, "export", _is_ours)
    embedder, size, points = model.as_module().eval(), model.framing.size, model.framing.points
    pixels = torch.from_numpy(
        np.random.default_rng(0).integers(256, size=(7, size, size, 3), dtype=np.uint8)
    )
    with warnings.catch_warnings(action="ignore"), only_errors_from("torch.onnx"):
        program = torch.onnx.export(
            embedder,
            (pixels,),
            input_names=["pixels"],
            output_names=["templates"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    threshold = model.calibration.threshold() if model.calibration else None
    facts: dict[str, Any] = {
        "size": size,
        "aligned": model.aligned,
        "threshold": threshold,
        "model": model.fingerprint(),
    }
    stored = facts | {
        "version": EXPORT_VERSION,
        "points": None if points is None else points.tolist(),
        "box": model.framing.box,
        "calibration": model.calibration and asdict(model.calibration),
    }
    program.model.metadata_props.update({name: json.dumps(x) for name, x in stored.items()})
    with replacing(path) as draft, utf8_name(draft) as name:
        program.save(draft, external_data=False)
        session = runtime.InferenceSession(name, providers=["CPUExecutionProvider"])
        gaps = [
            session.run(None, {"pixels": pixels[:n].numpy()})[0] - embedder(pixels[:n]).numpy()
            for n in (1, 2, 7)
        ]
        error = float(np.linalg.norm(np.concatenate(gaps), axis=1).max())
        if not error < MAX_ERROR:
            raise MlffError(f"{path}: not written, since ONNX Runtime is {error:.1e} from PyTorch")
    return Exported(**facts, largest_error=error)

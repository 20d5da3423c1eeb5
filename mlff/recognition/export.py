"""One ONNX file from pixels to template."""

import copy
import json
import logging
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import MlffError, require
from ..files import StrPath, replacing
from ..models.model import FaceModel
from ..models.network import FaceNetwork

MOST_ERROR = 1e-3  # the distance between two templates of length 1


class _Embedder(nn.Module):
    def __init__(self, network: FaceNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network.templates(self.network(pixels))


def export_onnx(model: FaceModel, path: StrPath) -> dict[str, Any]:
    """From uint8 RGB [N, S, S, 3] to float32 [N, D]. The file is kept only if ONNX Runtime agrees
    with PyTorch on batches of 1, 2 and 7."""
    runtime = require("onnxruntime", "onnx")
    require("onnxscript", "onnx")
    embedder = _Embedder(model.network).eval()
    size = model.network.architecture.size
    pixels = torch.from_numpy(
        np.random.default_rng(0).integers(256, size=(7, size, size, 3), dtype=np.uint8)
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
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
    threshold = model.calibration and model.calibration.threshold()
    facts = {
        "size": size,
        "aligned": model.aligned,
        "threshold": threshold,
        "model": model.fingerprint(),
    }
    program.model.metadata_props.update({name: json.dumps(x) for name, x in facts.items()})
    with replacing(path) as draft:
        program.save(draft, external_data=False)
        session = runtime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        gaps = [
            session.run(None, {"pixels": pixels[:n].numpy()})[0] - embedder(pixels[:n]).numpy()
            for n in (1, 2, 7)
        ]
        error = float(np.linalg.norm(np.concatenate(gaps), axis=1).max())
        if not error < MOST_ERROR:
            raise MlffError(f"{path}: not written, since ONNX Runtime is {error:.1e} from PyTorch")
    return facts | {"largest_error": error}

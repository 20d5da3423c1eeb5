"""ONNX files, run by ONNX Runtime: SFace, InsightFace's, and our own export."""

import hashlib
import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...data.images import Pixels
from ...errors import MlffError, require
from ...faces.alignment import CROP, Framing
from ...hub import HubFile
from ...process import NO_TELEMETRY, environment_variable
from ..calibration import Calibration
from .base import Pretrained

SFACE = HubFile(
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec.onnx",
    "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
    "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)
SFACE_CALIBRATION = Calibration.from_threshold(0.363, "OpenCV's, whose rate is not published")
EXPORT_KEYS, EXPORT_VERSION = {"size", "aligned", "threshold", "model"}, 2
FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
AT_ONCE = 16


def recognises(head: bytes) -> bool:
    """A protocol buffer that starts with the IR version."""
    return head[:1] == b"\x08" and head[1:2] < b"\x40"


def _session(content: bytes, device: torch.device) -> Any:
    with environment_variable(*NO_TELEMETRY):
        runtime = require("onnxruntime", "align")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    # Between runs, its threads would take the cores from those that decode and align.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
    return runtime.InferenceSession(content, options, providers)


class OnnxModel(Pretrained):
    """`feed` turns uint8 [B, S, S, 3] into the graph's input."""

    def __init__(
        self, session: Any, feed: Callable[[Pixels], NDArray[Any]], identity: str, framing: Framing
    ) -> None:
        self._session, self._feed = session, feed
        blank = self._run(np.full((1, framing.size, framing.size, 3), 128, np.uint8))
        if not np.isfinite(blank).all():
            raise ValueError("its output is not finite")
        super().__init__(identity, framing, blank.shape[1])

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")  # where its results are

    def as_module(self) -> nn.Module:
        raise MlffError("this model is an ONNX file already")

    @cached_property
    def _input(self) -> tuple[str, int | None]:
        """Its name, and its batch size if the file fixes that."""
        found = self._session.get_inputs()[0]
        return found.name, found.shape[0] if isinstance(found.shape[0], int) else None

    def _run(self, pixels: Pixels) -> NDArray[np.float32]:
        (name, fixed), parts = self._input, []
        for start in range(0, len(pixels), fixed or AT_ONCE):
            part = pixels[start : start + (fixed or AT_ONCE)]
            full = np.resize(part, (fixed, *part.shape[1:])) if fixed else part
            (output,) = self._session.run(None, {name: self._feed(full)})
            parts.append(output.reshape(len(full), -1)[: len(part)])
        return np.concatenate(parts, dtype=np.float32)

    def _features(self, pixels: Tensor, mirror: bool) -> Tensor:
        views = (pixels, pixels.flip(2)) if mirror else (pixels,)
        return torch.from_numpy(np.mean([self._run(x.numpy()) for x in views], 0))[:, None]


class Export(OnnxModel):
    """It shares galleries with the model that it was exported from."""

    def fingerprint(self) -> str:
        return super().fingerprint() if self.mirror else self.identity


def _open_export(session: Any, facts: dict[str, Any], path: Path) -> Export:
    if (version := facts.get("version", 1)) > EXPORT_VERSION:
        raise MlffError(f"{path}: format version {version} needs a newer MLFF")
    framing = Framing(facts["size"])
    if facts.get("points"):
        framing = Framing(facts["size"], np.array(facts["points"]), tuple(facts["box"]))
    model = Export(session, np.ascontiguousarray, facts["model"], framing)
    model.aligned = facts["aligned"]
    if facts.get("calibration"):
        model.calibration = msgspec.convert(facts["calibration"], Calibration)
    elif facts["threshold"] is not None:
        model.calibration = Calibration.from_threshold(facts["threshold"], "the exported model's")
    return model


def _scales_its_input(graph: Any, name: str) -> bool:
    """Whether it starts by subtracting and multiplying, as graphs from MXNet do."""
    steps = []
    for node in graph.node:
        if name in node.input:
            if node.op_type not in ("Identity", "Cast"):
                steps.append(node.op_type)
            name = node.output[0]
    return steps[:2] in (["Sub", "Mul"], ["Sub", "Div"])


def _open_foreign(session: Any, graph: Any, digest: str, path: Path) -> OnnxModel:
    inputs, outputs = session.get_inputs(), session.get_outputs()
    shape = [x if isinstance(x, int) else None for x in inputs[0].shape] if inputs else []
    takes_crops = shape[1:] in ([3, CROP, CROP], [3, None, None]) and inputs[0].type in FLOATS
    if len(inputs) != 1 or len(outputs) != 1 or not takes_crops:
        what = "a face detector, perhaps" if len(outputs) > 2 else "no face recogniser"
        raise MlffError(
            f"{path}: this ONNX file is {what}: it takes {[x.shape for x in inputs]} and has "
            f"{len(outputs)} outputs, where a recogniser takes [N, 3, 112, 112] and has one"
        )
    is_sface, dtype = digest == SFACE.sha256, FLOATS[inputs[0].type]
    raw = is_sface or _scales_its_input(graph, inputs[0].name)

    def feed(pixels: Pixels) -> NDArray[Any]:
        x = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return (x if raw else (x - 127.5) / 127.5).astype(dtype, copy=False)

    model = OnnxModel(session, feed, digest, Framing(CROP))
    model.calibration = SFACE_CALIBRATION if is_sface else None
    return model


def open_onnx(path: Path, device: torch.device) -> OnnxModel:
    onnx, content = require("onnx", "align"), path.read_bytes()
    try:
        stored = onnx.load_from_string(content)
        if any(map(onnx.external_data_helper.uses_external_data, stored.graph.initializer)):
            raise MlffError(f"{path}: its weights are in another file; save it as one file")
        session, facts = _session(content, device), {x.key: x.value for x in stored.metadata_props}
        if facts.keys() >= EXPORT_KEYS:
            return _open_export(session, {name: json.loads(x) for name, x in facts.items()}, path)
        return _open_foreign(session, stored.graph, hashlib.sha256(content).hexdigest(), path)
    except MlffError:
        raise
    except Exception as error:  # protobuf and ONNX Runtime raise many kinds
        raise MlffError(f"{path}: this ONNX file is damaged, or cannot be run: {error}") from error


def open_sface(name: str, device: torch.device) -> OnnxModel:
    return open_onnx(SFACE.fetch("name a copy of the file as the model"), device)

"""What the pretrained models share: one embedding, and a calibration that is kept apart."""

import hashlib
import os
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

import mlff_kernels as mk

from ...data.images import Pixels
from ...errors import MlffError
from ...faces.alignment import Framing
from ...faces.detection import Detector
from ...files import check_replaceable, replacing
from ..acceleration import Accelerator, ToTemplates, maps_of
from ..calibration import Calibration
from ..embedder import Embedder

FORMAT, VERSION = "mlff calibration", 1


class _CalibrationFile(msgspec.Struct):
    format: str
    version: int
    model: str
    calibration: Calibration


class Pretrained(Embedder):
    """`identity` tells its weights from any others. `file` is the user's, if it came from one."""

    def __init__(
        self, identity: str, framing: Framing, width: int, calibration: Calibration | None = None
    ) -> None:
        self.identity, self._framing, self._width = identity, framing, width
        self.calibration, self.detector, self.precision = calibration, Detector(), "auto"
        self.aligned, self.pretrained, self._mirror = True, True, False
        self.people, self.earlier_people, self.photos = [], [], np.zeros(0, np.int64)
        self.photo_classes, self.photos_known_by = None, "content"
        self.file: Path | None = None

    @property
    def framing(self) -> Framing:
        return self._framing

    @property
    def mirror(self) -> bool:
        return self._mirror

    @mirror.setter
    def mirror(self, mirror: bool) -> None:
        self._mirror = mirror

    @property
    def feature_shape(self) -> tuple[int, int]:
        return 1, self._width

    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self.identity} {self.mirror}".encode()).hexdigest()

    @property
    def calibration_file(self) -> Path:
        """Beside the model's file or, for a model from the hub, among the user's settings."""
        if self.file:
            return self.file.with_name(f"{self.file.name}.calibration.json")
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return settings / "mlff" / f"{self.fingerprint()[:16]}.calibration.json"

    def save_calibration(self) -> None:
        """So that `mlff.load` finds it."""
        if self.calibration is None:
            raise MlffError("the model has no calibration to save")
        path = self.calibration_file
        check_replaceable(path, "calibration", lambda x: _read(x).format == FORMAT)
        stored = _CalibrationFile(FORMAT, VERSION, self.fingerprint(), self.calibration)
        with replacing(path) as draft:
            draft.write_bytes(msgspec.json.encode(stored))

    def read_calibration(self) -> str | None:
        """Takes a saved one if there is one. Returns why not, if that is another model's."""
        if (path := self.calibration_file).exists():
            if (stored := _read(path)).model != self.fingerprint():
                return (
                    f"{path}: passed over, since it is of other weights or another mirror setting"
                )
            self.calibration = stored.calibration
        return None


def _read(path: Path) -> _CalibrationFile:
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_CalibrationFile)
    except msgspec.DecodeError as error:
        raise MlffError(f"{path}: this calibration is damaged; remove it: {error}") from error
    if stored.version > VERSION:
        raise MlffError(f"{path}: format version {stored.version} needs a newer MLFF")
    return stored


class EmbeddingNetwork(nn.Module):
    """The `backbone` takes [B, 3, S, S] from -1 to 1 and returns a list. The `head` turns the last
    of those into the embedding."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, pixels: Tensor, mirror: bool) -> Tensor:
        """[B, S, S, 3] from 0 to 255 -> [B, 1, width]."""
        x = torch.cat([pixels, pixels.flip(2)]) if mirror else pixels
        embedding = self.head(self.maps(x)[-1]).float()
        return embedding.unflatten(0, (1 + mirror, -1)).mean(0)[:, None]

    def maps(self, pixels: Tensor) -> list[Tensor]:
        return self.backbone(((pixels.float() - 127.5) / 127.5).permute(0, 3, 1, 2))

    def templates(self, features: Tensor) -> Tensor:
        return mk.reference.normalize(features[:, 0])


class TorchModel(Pretrained):
    # The settings that build its backbone for fine-tuning, if there are any.
    backbone_settings: dict[str, str] | None = None

    def __init__(
        self,
        network: EmbeddingNetwork,
        device: torch.device,
        framing: Framing,
        width: int,
        calibration: Calibration | None = None,
    ) -> None:
        digest = hashlib.sha256(str(framing.size).encode())
        for _, tensor in sorted(network.state_dict().items()):
            if not tensor.isfinite().all():
                raise ValueError("some of its weights are not finite")
            digest.update(tensor.contiguous().numpy().tobytes())
        super().__init__(digest.hexdigest(), framing, width, calibration)
        # Private, since `identity` and the accelerator's copy would not follow a change.
        self._network = network.eval().requires_grad_(False)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._accelerator = Accelerator(watched=False)

    @property
    def device(self) -> torch.device:
        return next(self._network.parameters()).device

    def maps(self, crops: Pixels) -> list[Tensor]:
        return maps_of(self._network, crops)

    def state_dict(self) -> dict[str, Tensor]:
        return self._network.state_dict()

    def as_module(self) -> nn.Module:
        return ToTemplates(self._network, self.mirror)

    def _features(self, pixels: Tensor, mirror: bool) -> Tensor:
        return self._accelerator(self._network, pixels, mirror, self.precision)

"""The 29-layer ResNet of dlib's face recognition model (King 2017)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from ...faces.alignment import Framing

SIZE = 150
# With YuNet's five points of a whole photo fitted to these, its crop is dlib's own on average.
POINTS = np.array([(46.0, 45.5), (102.4, 44.6), (74.7, 77.7), (51.1, 102.8), (99.3, 102.0)])
# Its crop within a five-point one: of those near where the points put it, the one that verifies LFW
# View 1's training people best.
FRAMING = Framing(SIZE, POINTS, (9.3, 23.3, 93.4))
MEAN = 122.782, 117.001, 104.298


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, stride, padding=int(stride == 1))
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.halves = stride == 2

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x).relu_())
        if self.halves:  # dlib adds tensors of unequal shapes as if they ended in zeros
            x = avg_pool2d(x, 2)
            rows, channels = x.shape[2] - y.shape[2], y.shape[1] - x.shape[1]
            x, y = pad(x, (0, 0, 0, 0, 0, channels)), pad(y, (0, rows, 0, rows))
        return y.add_(x).relu_()


def stage(inputs: int, outputs: int, depth: int, stride: int = 2) -> nn.Sequential:
    rest = (Block(outputs, outputs, 1) for _ in range(depth - 1))
    return nn.Sequential(Block(inputs, outputs, stride), *rest)


class DlibResNet(nn.Module):
    """For an input of 150 pixels, its maps are 17, 8, 4 and 2 wide."""

    offset: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("offset", torch.tensor(MEAN)[:, None, None] / 127.5 - 1, False)
        self.stem = nn.Conv2d(3, 32, 7, 2)
        self.early = stage(32, 32, 3, stride=1)
        self.stages = nn.ModuleList(
            map(stage, (32, 64, 128, 256), (64, 128, 256, 256), (4, 3, 3, 1))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem((x - self.offset) * (127.5 / 256))
        x = self.early(max_pool2d(x, 3, 2).relu_())
        return [x := stage(x) for stage in self.stages]


class MeanHead(nn.Module):
    """From the last map to the embedding, in float32 even under autocast."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(256, 128) / 16)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return x.float().mean((2, 3)) @ self.weight


class DlibWithEmbedding(nn.Module):
    """The embedding takes the place of the last map, whose mean it projects."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone, self.head = DlibResNet(), MeanHead()

    def forward(self, x: Tensor) -> list[Tensor]:
        *maps, last = self.backbone(x)
        return [*maps, self.head(last)]

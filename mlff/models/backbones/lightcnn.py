"""LightCNN-9 (Wu et al. 2018), on RGB input."""

import torch
from torch import Tensor, nn


class MaxFeatureMap(nn.Module):
    """A convolution to twice the channels, then the larger of each pair."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, 2 * outputs, kernel, padding=kernel // 2)
        # The larger of two units keeps their second moment, so no gain is needed.
        nn.init.kaiming_normal_(self.conv.weight, nonlinearity="linear")

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.conv(x).chunk(2, 1)
        return first + torch.relu(second - first)  # torch.maximum's backward is slower


def group(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(MaxFeatureMap(inputs, inputs, 1), MaxFeatureMap(inputs, outputs, 3))


class LightCNN(nn.Module):
    def __init__(self, widths: tuple[int, int, int, int]) -> None:
        super().__init__()
        a, b, c, d = widths
        last = nn.Sequential(group(c, d), group(d, d))
        self.stages = nn.ModuleList([MaxFeatureMap(3, a, 5), group(a, b), group(b, c), last])
        self.pool = nn.MaxPool2d(2, ceil_mode=True)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := self.pool(stage(x)) for stage in self.stages]

"""InsightFace's iresnet (Duta et al. 2020), with the parameter names of its state dicts."""

from torch import Tensor, nn

from .compact import convolution


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1, self.bn2 = convolution(inputs, outputs)
        self.prelu = nn.PReLU(outputs)
        self.conv2, self.bn3 = convolution(outputs, outputs, stride=stride)
        self.downsample = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        return self.bn3(self.conv2(y)) + self.downsample(x)


def stage(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    rest = (Block(outputs, outputs, 1) for _ in range(depth - 1))
    return nn.Sequential(Block(inputs, outputs, 2), *rest)


class IResNet(nn.Module):
    def __init__(self, depths: tuple[int, int, int, int]) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64)
        self.prelu = nn.PReLU(64)
        stages = map(stage, (64, 64, 128, 256), (64, 128, 256, 512), depths)
        self.layer1, self.layer2, self.layer3, self.layer4 = stages

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.prelu(self.bn1(self.conv1(x)))
        return [x := layer(x) for layer in (self.layer1, self.layer2, self.layer3, self.layer4)]

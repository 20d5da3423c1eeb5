"""Random changes to a whole batch at once, on the device that trains."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


@dataclass(frozen=True)
class Augmentation:
    """The most that each change can be, either way. Half of the images are also mirrored."""

    degrees: float = 10
    zoom: float = 0.1
    shift: float = 0.05  # of the side
    light: float = 0.2  # brightness and contrast
    tint: float = 0  # each channel's gain
    shade: float = 0  # a ramp of light across the face
    grey: float = 0  # the share of images that lose their colour
    erase: float = 0  # the share of images that get a grey box

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 [B, S, S, 3] -> float32 of that shape, from 0 to 255. Uses torch's random state."""
        count, size = pixels.shape[:2]

        def spread(limit: float, *shape: int) -> Tensor:
            return torch.empty(count, *shape, device=pixels.device).uniform_(-limit, limit)

        def chance(share: float) -> Tensor:
            return spread(1, 1, 1, 1) < 2 * share - 1

        angle = spread(math.radians(self.degrees))
        zoom = 1 + spread(self.zoom)
        cos = angle.cos() / zoom
        sin = angle.sin() / zoom
        mirror = spread(1).sign()
        turn = torch.stack([cos * mirror, -sin, sin * mirror, cos], 1).view(count, 2, 2)
        theta = torch.cat([turn, spread(2 * self.shift, 2, 1)], 2)
        x = pixels.permute(0, 3, 1, 2).float()
        # Pixel centres from -1 to 1. affine_grid would spend longer on copying them.
        across = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=pixels.device)
        down = across[:, None]
        weight_x, weight_y, offset = theta[..., None, None].unbind(2)
        grid = (weight_x * across + (weight_y * down + offset)).permute(0, 2, 3, 1)
        x = grid_sample(x, grid, padding_mode="border", align_corners=False)

        mean = x.mean((1, 2, 3), keepdim=True)
        contrast = spread(self.light, 1, 1, 1)
        x.mul_(1 + contrast).sub_(mean * contrast)
        x *= (1 + spread(self.light, 1, 1, 1)) * (1 + spread(self.tint, 3, 1, 1))
        if self.shade:
            x *= 1 + spread(self.shade, 1, 1, 1) * across + spread(self.shade, 1, 1, 1) * down
        if self.grey:
            greyed = chance(self.grey).float()
            x = (x * (1 - greyed)).add_(x.mean(1, keepdim=True) * greyed)
        if self.erase:
            rows, cols = (
                (axis - spread(1, 1, 1, 1)).abs() < 0.35 + spread(0.2, 1, 1, 1)
                for axis in (down, across)
            )
            box = (chance(self.erase) & rows).float() * cols.float()
            x.mul_(1 - box).add_(mean * box)
        return x.clamp_(0, 255).permute(0, 2, 3, 1)

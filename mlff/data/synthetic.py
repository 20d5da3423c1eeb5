"""Generated identities, for trying the tools with nothing to download. They are not faces."""

import numpy as np
import torch
from torch.nn.functional import interpolate

from .augment import Augmentation
from .faces import Arrays, Faces


def synthetic_faces(people: int = 20, photos: int = 12, size: int = 32, seed: int = 0) -> Faces:
    """Each identity is a smooth pattern near a shared one; each photo moves it and adds noise."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        coarse = torch.randn(1, 3, 6, 6) + 0.6 * torch.randn(people, 3, 6, 6)
        patterns = interpolate(coarse, size, mode="bicubic").permute(0, 2, 3, 1)
        pixels = Augmentation()(128 + 40 * patterns.repeat_interleave(photos, 0))
        pixels = (pixels + 12 * torch.randn_like(pixels)).clamp(0, 255).to(torch.uint8)
    names = np.repeat([f"synthetic-{seed}-{person:03}" for person in range(people)], photos)
    return Faces.named(Arrays(pixels.contiguous().numpy()), names.tolist())

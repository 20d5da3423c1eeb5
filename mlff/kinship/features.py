"""Crops -> features [N, views, patches, width]. A second view is the mirror image.

The input "levels" has one such tensor for each level of a face model.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, unfold

import mlff_kernels as mk

from ..data.images import Pixels
from ..errors import MlffError, require
from ..faces import alignment
from ..models.embedder import Embedder
from .crops import SIZE, TEMPLATE
from .levels import Levels
from .recipes import Recipe

HOG_CELLS = 8, 12, 16
GREY_GAIN = 0.15  # brings a patch of standardised grey to about the size of a HOG block
GRID, LEVEL_SIZE = 8, 8192  # the most patches along a map's side, and numbers in all of them
MAPPED_AT_ONCE = 64  # whole maps are large

Features = Tensor | Levels


def standardise(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Gives each channel of each image mean 0 and variance 1, which removes its overall colour."""
    return (images - images.mean((1, 2), keepdims=True)) / (
        images.std((1, 2), keepdims=True) + 1e-3
    )


def _hog(images: NDArray[np.float32]) -> Tensor:
    """Blocks of 2 × 2 cells at three scales, and 6 × 6 patches of the face at half size."""
    hog = require("skimage.feature", "kinship").hog
    grey = standardise(images).mean(3)
    parts = []
    for cell in HOG_CELLS:
        inside = slice(SIZE % cell // 2, SIZE - SIZE % cell // 2)
        blocks = [hog(face[inside, inside], 9, (cell, cell), (2, 2), "L1-sqrt") for face in grey]
        parts.append(torch.from_numpy(np.stack(blocks)).float().unflatten(1, (-1, 36)))
    half = avg_pool2d(torch.from_numpy(grey)[:, None], 2)[..., 1:, 1:]
    return torch.cat([*parts, GREY_GAIN * unfold(half, 6, stride=4).mT], 1)


def _patches(level: Tensor) -> Tensor:
    """[N, channels, H, W] -> [N, patches, channels]."""
    side = min(GRID, *level.shape[2:], max(1, math.isqrt(LEVEL_SIZE // level.shape[1])))
    return adaptive_avg_pool2d(level, side).flatten(2).mT


def _face_levels(images: NDArray[np.float32], model: Embedder | None, maps: bool) -> list[Tensor]:
    """Each is [N, patches, width]: the model's maps, if it shows any, and then its features."""
    if model is None:
        raise MlffError("the input 'mlff' needs a face model: name one with --face-model")
    crops = list(images.round().clip(0, 255).astype(np.uint8))
    if model.aligned:
        # A five-point crop reaches past a kinship crop.
        padded = (np.pad(x, ((SIZE, SIZE), (SIZE, SIZE), (0, 0)), "edge") for x in crops)
        crops = [
            alignment.warp(x, TEMPLATE + SIZE, alignment.TEMPLATE, alignment.CROP) for x in padded
        ]
    features, failures = model.features(crops, aligned=True)
    if failures:
        raise next(iter(failures.values()))
    parts = []
    for start in range(0, len(crops) if maps else 0, MAPPED_AT_ONCE):
        given = [model.prepare(x, aligned=True) for x in crops[start : start + MAPPED_AT_ONCE]]
        parts.append([_patches(level) for level in model.maps(np.stack(given))])
    return [*map(torch.cat, zip(*parts, strict=True)), mk.reference.normalize(features).cpu()]


def describe(
    crops: Pixels,
    recipe: Recipe,
    face_model: Embedder | None = None,
    normalise_colour: bool = False,
) -> Features:
    images = crops.astype(np.float32)
    if normalise_colour:
        images = 128 + 48 * standardise(images)
    views = [images, images[:, :, ::-1]] if recipe.mirrored else [images]
    if recipe.input == "levels":
        levels = zip(*(_face_levels(x, face_model, maps=True) for x in views), strict=True)
        return Levels([torch.stack(level, 1) for level in levels])

    def view(x: NDArray[np.float32]) -> Tensor:
        if recipe.input == "hog":
            return _hog(x)
        if recipe.input == "mlff":
            return _face_levels(x, face_model, maps=False)[0]
        if recipe.input == "colour":
            # Rounded, so that only colour is left in it and not rounding error.
            return torch.from_numpy(x.mean((1, 2), dtype=float).round(2)).float()[:, None]
        return torch.from_numpy(x / 255).flatten(1)[:, None]

    return torch.stack([view(x) for x in views], 1)

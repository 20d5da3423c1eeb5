"""Crops -> features [N, views, patches, width]. A second view is the mirror image."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, unfold

import mlff_kernels as mk

from ..data.images import Pixels
from ..errors import MlffError, require
from ..faces import alignment
from ..models.embedder import Embedder
from .crops import SIZE, TEMPLATE
from .recipes import Recipe

HOG_CELLS = 8, 12, 16
GREY_GAIN = 0.15  # brings a patch of standardised grey to about the size of a HOG block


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


def _face_features(images: NDArray[np.float32], model: Embedder | None) -> Tensor:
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
    return mk.reference.normalize(features).cpu()


def describe(
    crops: Pixels,
    recipe: Recipe,
    face_model: Embedder | None = None,
    normalise_colour: bool = False,
) -> Tensor:
    images = crops.astype(np.float32)
    if normalise_colour:
        images = 128 + 48 * standardise(images)

    def view(x: NDArray[np.float32]) -> Tensor:
        if recipe.input == "hog":
            return _hog(x)
        if recipe.input == "mlff":
            return _face_features(x, face_model)
        if recipe.input == "colour":
            # Rounded, so that only colour is left in it and not rounding error.
            return torch.from_numpy(x.mean((1, 2), dtype=float).round(2)).float()[:, None]
        return torch.from_numpy(x / 255).flatten(1)[:, None]

    return torch.stack(
        [view(images), view(images[:, :, ::-1])] if recipe.mirrored else [view(images)], 1
    )

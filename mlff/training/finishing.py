"""From a trainer that has done its steps to a model, and its accuracy on the held-out photos."""

import copy

import numpy as np
import torch
from torch import Tensor

from ..data.content import Digests
from ..data.faces import Faces
from ..data.loading import Loader
from ..evaluation.closed_set import ClosedSet
from ..faces.survey import has_foreign_crops
from ..models.model import FaceModel
from . import checkpoints
from .folder import RunFolder
from .split import Split
from .trainer import Trainer

PROJECTION_PHOTOS = 3000


def trained_model(
    folder: RunFolder, trainer: Trainer, loader: Loader, split: Split, pictures: Digests | None
) -> FaceModel:
    """A copy of the network as it is now. `pictures` are the digests of the data's pictures, if
    those were all decoded."""
    settings, weight, training = trainer.settings, trainer.classifier.weight, split.training
    if trainer.cluster.group and (last := folder.latest()):
        weight = checkpoints.all_class_weights(last, trainer)
    kinds = [split.record.digests] + ([] if pictures is None else [pictures[split.order]])
    foreign = settings.aligned and has_foreign_crops(training)
    model = FaceModel(
        copy.deepcopy(trainer.network),
        weight,
        training.people,
        np.concatenate([digests[~split.record.held] for digests in kinds]),
        settings.aligned,
        settings.pretrained or bool(settings.weights),
        photo_classes=np.tile(training.labels, len(kinds)),
        photos_known_by="foreign crops" if foreign else "content",
    )
    if model.network.template == "projected" and settings.reuse != "network":
        chosen = np.random.default_rng(0).permutation(len(training))[:PROJECTION_PHOTOS]
        model.network.fit_templates(_features(model, loader, training.take(np.sort(chosen)))[0])
    return model


def _features(model: FaceModel, loader: Loader, faces: Faces) -> tuple[Tensor, Tensor]:
    """Of the readable photos, and their labels."""
    batches = np.array_split(np.arange(len(faces)), len(faces) // 64 + 1)
    parts = [
        (model.network(x.to(model.device)), readable)
        for x, readable in loader.batches(faces, batches)
    ]
    features, readable = (torch.cat(column) for column in zip(*parts, strict=True))
    return features[readable], torch.from_numpy(faces.labels)[readable]


def held_out_accuracy(model: FaceModel, loader: Loader, held_out: Faces) -> ClosedSet | None:
    if not len(held_out):
        return None
    features, labels = _features(model, loader, held_out)
    return ClosedSet.of(model, features, labels) if len(labels) else None

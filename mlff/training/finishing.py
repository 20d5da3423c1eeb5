"""From a trainer that has done its steps to a model, and its accuracy on the held-out photos."""

import numpy as np
import torch

from ..data.content import Digests
from ..data.faces import Faces
from ..data.loading import Loader
from ..evaluation.closed_set import closed_set
from ..evaluation.results import ClosedSet
from ..faces.survey import has_foreign_crops
from ..models.model import FaceModel
from . import checkpoints
from .folder import RunFolder
from .split import Split
from .trainer import Trainer


def trained_model(
    folder: RunFolder, trainer: Trainer, split: Split, pictures: Digests | None
) -> FaceModel:
    """`pictures` are the digests of the data's pictures, if those were all decoded."""
    settings, weight, training = trainer.settings, trainer.classifier.weight, split.training
    if trainer.cluster.group and (last := folder.latest()):
        weight = checkpoints.all_class_weights(last, trainer)
    kinds = [split.record.digests] + ([] if pictures is None else [pictures[split.order]])
    foreign = settings.aligned and has_foreign_crops(training)
    return FaceModel(
        trainer.network,
        weight,
        training.people,
        np.concatenate([digests[~split.record.held] for digests in kinds]),
        settings.aligned,
        settings.pretrained or bool(settings.weights),
        photo_classes=np.tile(training.labels, len(kinds)),
        photos_known_by="foreign crops" if foreign else "content",
    )


def held_out_accuracy(model: FaceModel, loader: Loader, held_out: Faces) -> ClosedSet | None:
    batches = np.array_split(np.arange(len(held_out)), len(held_out) // 64 + 1)
    parts = [
        (model.network(x.to(model.device)), readable)
        for x, readable in loader.batches(held_out, batches)
        if len(x)
    ]
    if not any(readable.any() for _, readable in parts):
        return None
    features, readable = (torch.cat(column) for column in zip(*parts, strict=True))
    return closed_set(model, features[readable], torch.from_numpy(held_out.labels)[readable])

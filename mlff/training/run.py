"""`train`: from a data set to a run's folder."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..cores import sharing_cores
from ..data.content import Digests
from ..data.faces import Faces
from ..data.loading import Loader
from ..data.people import keep_people
from ..data.sources import open_as_spelled
from ..devices import choose_device
from ..errors import MlffError
from ..faces.cutting import framed
from ..faces.detection import Detector
from ..faces.survey import mostly_crops
from ..files import StrPath, replacing
from ..models.backbones import traits
from ..models.model import FaceModel, open_face_model
from ..process import reusing_freed_memory
from ..results import Result
from . import checkpoints
from .ancestry import Ancestry
from .cluster import Cluster, join
from .config import read_config, read_run_config, resumed, with_whole_paths, write_run_config
from .finishing import held_out_accuracy, trained_model
from .folder import RunFolder
from .loop import run_steps
from .recipe import backend_of, check_margin, resolve
from .settings import Resolved, Settings, check_names
from .split import (
    Split,
    SplitRecord,
    check_enough,
    new_split,
    recorded_people,
    recorded_split,
    version1_split,
)
from .starting import Source, open_weights, with_weights
from .trainer import Trainer
from .validation import Validation

log = logging.getLogger(__name__)


class TrainingResult(Result):
    accuracy: float | None  # on the held-out photos; None if there are none
    held_out_photos: int
    by_feature: dict[str, float]
    method: str
    backbone: str
    backend: str
    people: int
    training_photos: int
    unreadable_photos: int
    steps: int
    resumed_from_step: int
    seconds: float
    validation: list[dict[str, Any]] | None = None  # each one's epoch, step and score
    best_epoch: int | None = None  # which the model is from


def train(
    data: StrPath | Faces,
    out: StrPath,
    *,
    resume: bool = False,
    config: StrPath | None = None,
    **settings: Any,
) -> TrainingResult:
    """Trains a face model, and tests it on held-out photos.

    Under torchrun every process calls this, and all return when the model is written.

    Args:
        data: a folder with a sub-folder for each person, a list of paths and labels, RecordIO, or
            what `open_faces` gives.
        out: the run's folder, which `mlff.load` then opens.
        resume: continue from the folder's checkpoint, if it has one.
        config: a TOML file of settings.
        **settings: the fields of `Settings`, which override the file's.

    Returns:
        What it writes to metrics.json: the `accuracy` on the held-out photos, and the run's sizes.
    """
    folder, plain = RunFolder(Path(out)), asdict(Settings(**check_names(settings, "train")))
    given = read_config(config) if config else {}
    given |= with_whole_paths({name: plain[name] for name in settings})
    saved = read_run_config(folder.config) if resume else None
    if saved is not None:
        given = resumed(saved, given, started=folder.latest() is not None)
    chosen = Settings(**given)
    check_margin(chosen)
    with join(choose_device(chosen.device)) as cluster, ExitStack() as stack:
        with cluster.together():
            if not cluster.rank:
                stack.enter_context(folder.claimed(chosen, resume))
        stack.enter_context(
            torch.random.fork_rng([cluster.device] if cluster.device.type == "cuda" else [])
        )
        stack.enter_context(reusing_freed_memory())
        share_cores = stack.enter_context(sharing_cores(chosen.threads))
        run = _Run(data, folder, chosen, cluster, (saved or {}).get("epochs", 0))
        run.train(share_cores)
        result = None
        with cluster.together():
            if not cluster.rank:
                result = run.finish()
        return cluster.from_first(result)


class _Run:
    """Making one opens the data and the checkpoint, and changes nothing in the folder."""

    def __init__(
        self,
        data: StrPath | Faces,
        folder: RunFolder,
        given: Settings,
        cluster: Cluster,
        finished_epochs: int,
    ) -> None:
        self.started = time.monotonic()
        self.folder, self.given, self.cluster = folder, given, cluster
        checkpoint = folder.latest()
        self.progress = progress = checkpoints.read_progress(checkpoint) if checkpoint else None
        record = None
        if progress and progress.version > 1:
            record = SplitRecord.load(folder.split)
            if record.checksum() != progress.data:
                raise MlffError(f"{folder.split}: this is from another run")
        weights = None if progress else open_weights(given.weights or "")
        self.settings, self.loader = self._load(data, record, weights)
        self.pictures = self.loader.picture_digests()
        self.split = self._split(record)
        self.ancestry = ancestry = self._ancestry(weights)
        self.training = self.split.training
        self.tested = self.split.tested(self.pictures, ancestry.photos if ancestry else None)
        frozen_head = progress.frozen_head if progress else None
        self.trainer = Trainer(self.settings, self.training.labels, cluster, frozen_head, weights)
        self.first = progress.step if progress else 0
        if checkpoint and progress:
            checkpoints.load(checkpoint, progress, self.trainer)
        self.validation = None
        with cluster.together():
            if self.settings.validate and not cluster.rank:
                self.validation = Validation(self.settings.validate, data, folder)
                self.validation.refuse(self.loader.faces.people, self.split.record.digests)
                if ancestry:
                    self.validation.refuse(ancestry.people, ancestry.photos)
        # With more epochs than it was begun with, a finished run goes on.
        self.extends = finished_epochs * self.trainer.steps_per_epoch == self.first
        if self.first < self.trainer.steps and not (self.first and self.extends):
            for path in filter(Path.exists, (folder.model, folder.metrics)):
                raise MlffError(
                    f"{path}: this run is not finished, and would replace this; move it"
                )

    def _load(
        self, data: StrPath | Faces, record: SplitRecord | None, weights: Source | None
    ) -> tuple[Resolved, Loader]:
        given, device = self.given, self.cluster.device
        version1 = record.from_version1 if record else bool(self.progress)
        faces = (
            data
            if isinstance(data, Faces)
            else open_as_spelled(data, given.label_column, not version1)
        )
        faces = faces if version1 else faces.merge_spellings()
        if given.people:
            faces = self._listed_people(faces, given.people, record)
        check_enough(faces)
        if not self.progress:
            are_crops = weights is not None and (faces.aligned or mostly_crops(faces))
            given = with_weights(given, weights, are_crops)
        # The defaults follow the photos that are listed; the real split waits for their content.
        settings = resolve(
            given, faces.take(~faces.held_out(given.holdout, given.seed, None)), device
        )
        among_crops = settings.aligned and not version1 and (faces.marked or mostly_crops(faces))
        detector = Detector(settings.detector) if among_crops else None
        align = partial(framed, traits(settings.backbone).framing, detector)
        return settings, Loader(
            faces, settings.size, settings.workers, align, device.type == "cuda"
        )

    def _ancestry(self, weights: Source | None) -> Ancestry | None:
        if self.progress:  # the earlier run may be gone by now
            return Ancestry.load(self.folder.ancestry)
        # Others' weights record nothing of their training.
        return Ancestry.of(weights) if isinstance(weights, FaceModel) else None

    def _listed_people(self, faces: Faces, file: str, record: SplitRecord | None) -> Faces:
        """A run that has begun can do without the file, if it is gone or has their old names."""
        try:
            return keep_people(faces, file)
        except (MlffError, OSError):
            if not record or not len(found := recorded_people(faces, self._digests(faces), record)):
                raise
        log.warning("%s no longer lists the run's people, so finding them by their photos.", file)
        return found

    def _digests(self, faces: Faces) -> Digests:
        """Each process reads its share of the files."""
        own, digests = self.cluster.own_part(np.arange(len(faces))), np.zeros(len(faces), np.int64)
        digests[own] = faces.take(own).digests()
        return self.cluster.sum(torch.from_numpy(digests)).cpu().numpy()

    def _split(self, record: SplitRecord | None) -> Split:
        faces, digests = self.loader.faces, self._digests(self.loader.faces)
        if record:
            return recorded_split(faces, digests, record, self.folder.path)
        if self.progress:
            return version1_split(
                faces, digests, self.settings, self.progress.data, self.folder.path
            )
        return new_split(faces, digests, self.pictures, self.settings)

    def train(self, between_steps: Callable[[], None]) -> None:
        folder, settings, trainer, training = (
            self.folder,
            self.settings,
            self.trainer,
            self.training,
        )
        log.info(
            "Training %s on %s: %d photos of %d people, %d held out; %s back end, %s.",
            *(settings.method, settings.backbone, len(training), len(training.people)),
            *(len(self.tested), backend_of(settings), settings.precision),
        )
        if untested := self.split.record.held.sum() - len(self.tested):
            log.info(
                "%d more photos are held out but not tested on: they are copies, or the first "
                "weights were trained on them.",
                untested,
            )
        if self.progress:
            log.info("Resuming from step %d of %d.", self.first, trainer.steps)
        elif settings.weights:
            rate = 0 if settings.freeze else settings.learning_rate * settings.pretrained_rate
            log.info(
                "Reusing the %s of %s, at a learning rate of %g.",
                *(settings.reuse, settings.weights, rate),
            )
        elif settings.freeze and not settings.pretrained:
            log.warning("freeze: there are no weights to start from, so the backbone stays random.")
        if settings.levels and settings.method != "mlff":
            log.warning("levels: %s has only the last one.", settings.method)
        if settings.validate and self.first in trainer.validation_steps():
            self._validate(self.first)  # in case it was stopped between the checkpoint and this
        if self.first == trainer.steps:
            return
        with self.cluster.together():
            if not self.cluster.rank:
                folder.set_aside(self.first)
                write_run_config(folder.config, self.given, settings)
                if not self.progress or self.progress.version == 1:
                    self.split.record.save(folder.split)
                if self.ancestry and not self.progress:
                    self.ancestry.save(folder.ancestry)
        data, steps = self.split.record.checksum(), range(self.first, trainer.steps)
        batches = self.loader.batches(
            training, (self.cluster.own_part(trainer.batch(x)) for x in steps)
        )
        run_steps(
            folder.path,
            trainer,
            self.first,
            batches,
            lambda done: checkpoints.save(folder, trainer, done, data),
            between_steps,
            self._validate if settings.validate else None,
        )

    def _model(self) -> FaceModel:
        model = trained_model(self.folder, self.trainer, self.loader, self.split, self.pictures)
        model.detector = Detector(self.settings.detector)
        if self.ancestry:
            self.ancestry.pass_on(model)
        return model

    def _validate(self, step: int) -> float | None:
        score = None
        with self.cluster.together():
            if self.validation and all(x["step"] < step for x in self.validation.history()):
                epoch = step // self.trainer.steps_per_epoch
                score = self.validation.record(self._model(), epoch, step)
        return score

    def finish(self) -> TrainingResult:
        """Writes what is missing. A model that is there stays: it may be calibrated by now."""
        folder, settings = self.folder, self.settings
        if folder.model.exists() and folder.metrics.exists():
            return self._recorded_result()
        best = self.validation and self.validation.best()
        model = open_face_model(folder.best, self.cluster.device) if best else self._model()
        if not folder.model.exists():
            model.save(folder.model)
        if folder.metrics.exists():
            return self._recorded_result()
        tested = held_out_accuracy(model, self.loader, self.tested)
        result = TrainingResult(
            accuracy=tested.accuracy if tested else None,
            held_out_photos=tested.photos if tested else 0,
            by_feature=tested.by_feature if tested else {},
            method=settings.method,
            backbone=settings.backbone,
            backend=backend_of(settings),
            people=len(self.training.people),
            training_photos=len(self.training),
            unreadable_photos=len(self.loader.unreadable),
            steps=self.trainer.steps,
            resumed_from_step=self.first,
            seconds=round(time.monotonic() - self.started, 1),
            validation=self.validation.history() if self.validation else None,
            best_epoch=best["epoch"] if best else None,
        )
        with replacing(folder.metrics) as draft:
            draft.write_text(json.dumps(result, indent=1) + "\n")
        return result

    def _recorded_result(self) -> TrainingResult:
        try:
            recorded = json.loads(self.folder.metrics.read_text())
            return TrainingResult(**recorded | {"resumed_from_step": self.first})
        except (ValueError, TypeError) as error:
            raise MlffError(
                f"{self.folder.metrics}: this is damaged; remove it and resume"
            ) from error

"""`train`: from a data set to a run's folder."""

import fcntl
import hashlib
import json
import logging
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mlff_kernels as mk

from ..data.faces import Faces, Indices
from ..data.loading import Loader
from ..data.sources import keep_people, open_faces
from ..devices import choose_device
from ..errors import MlffError
from ..evaluation.closed_set import closed_set
from ..files import StrPath, replacing
from ..models.model import MODEL_FILE, FaceModel
from ..process import reuse_freed_memory
from . import checkpoints
from .cluster import Cluster, join
from .loop import run_steps
from .recipe import architecture_of, resolve
from .settings import Settings, check_names, continued, read_config
from .trainer import Trainer

log = logging.getLogger(__name__)

CONFIG_FILE, METRICS_FILE = "config.toml", "metrics.json"


def train(
    data: StrPath | Faces,
    out: StrPath,
    *,
    resume: bool = False,
    config: StrPath | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains a model into the folder `out`, and returns what it writes to metrics.json.

    `settings` are the fields of `Settings`, and override those of the TOML file `config`. Under
    torchrun every process calls this, and all but the first get an empty result.
    """
    run = Path(out)
    given = asdict(Settings(**check_names(settings, "train")))
    given = (read_config(config) if config else {}) | {name: given[name] for name in settings}
    checkpoint = checkpoints.latest(run) if resume else None
    chosen = Settings(**continued(read_config(run / CONFIG_FILE), given) if checkpoint else given)
    with join(choose_device(chosen.device)) as cluster, ExitStack() as stack:
        faces = data if isinstance(data, Faces) else open_faces(data)
        if chosen.people:
            faces = keep_people(faces, chosen.people)
        with cluster.together():
            if not cluster.rank:
                _claim(run, resume, stack)
        stack.enter_context(
            torch.random.fork_rng([cluster.device] if cluster.device.type == "cuda" else [])
        )
        reuse_freed_memory()
        return _train(faces, run, chosen, cluster, checkpoint)


def _claim(run: Path, resume: bool, stack: ExitStack) -> None:
    """Makes sure that nothing in the folder will be lost, and locks it."""
    run.mkdir(parents=True, exist_ok=True)
    lock = stack.enter_context((run / ".lock").open("w"))
    try:
        # Unlike flock's, this lock is not inherited by loader processes, which can outlive a kill.
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise MlffError(f"{run}: another process is training into this folder") from None
    checkpoint = checkpoints.latest(run)
    finished = (run / MODEL_FILE).exists() or (run / METRICS_FILE).exists()
    if finished and not (resume and checkpoint):
        raise MlffError(f"{run}: this folder holds a finished run; name another with --out")
    if not resume and (checkpoint or (run / CONFIG_FILE).exists()):
        raise MlffError(
            f"{run}: this folder holds a run; continue it with --resume, or name another"
        )


def _split(faces: Faces, settings: Settings) -> tuple[Faces, Faces]:
    if len(faces.people) < 2:
        raise MlffError(
            f"training needs photos of at least two people, and found {len(faces.people)}"
        )
    return faces.split(settings.holdout, settings.seed)


def _train(
    faces: Faces, run: Path, settings: Settings, cluster: Cluster, checkpoint: Path | None
) -> dict[str, Any]:
    started = time.monotonic()
    # The defaults follow the photos that are listed; the real split waits for which are readable.
    settings = resolve(settings, _split(faces, settings)[0], cluster.device)
    backends = mk.available_backends(cluster.device, getattr(torch, str(settings.precision)))
    if settings.backend not in ("auto", *backends):
        raise MlffError(
            f"backend: got {settings.backend!r}, expected auto or one of {', '.join(backends)}"
        )
    loader = Loader(faces, architecture_of(settings).size, settings.workers or 0)
    training, held_out = _split(loader.faces, settings)
    photos = training.fingerprints()
    data = hashlib.sha256(photos.tobytes()).hexdigest()
    trainer = Trainer(settings, training.labels, cluster, fresh=not checkpoint)
    first = checkpoints.load(checkpoint, trainer, data) if checkpoint else 0
    backend = backends[0] if settings.backend == "auto" else settings.backend
    log.info(
        "Training %s on %s: %d photos of %d people, %d held out; %s back end, %s.",
        *(settings.method, settings.backbone, len(training), len(training.people), len(held_out)),
        *(backend, settings.precision),
    )
    if checkpoint:
        log.info("Resuming from step %d of %d.", first, trainer.steps)
    with cluster.together():
        if not cluster.rank and not checkpoint:
            with replacing(run / CONFIG_FILE) as draft:
                draft.write_text(settings.toml(), encoding="utf-8")

    order = (trainer.mine(trainer.batch(step)) for step in range(first, trainer.steps))
    run_steps(
        run,
        trainer,
        first,
        loader.batches(training, order),
        lambda done: checkpoints.save(run, trainer, done, data),
    )
    if cluster.rank:
        return {}
    # A finished run's model is not written again: it may be calibrated by now.
    if first == trainer.steps and (run / METRICS_FILE).exists():
        return json.loads((run / METRICS_FILE).read_text()) | {"resumed_from_step": first}

    model = _trained_model(run, trainer, training.people, photos)
    model.save(run / MODEL_FILE)
    metrics = _test(model, loader, held_out) | {
        "method": settings.method,
        "backbone": settings.backbone,
        "backend": backend,
        "people": len(training.people),
        "training_photos": len(training),
        "unreadable_photos": len(loader.unreadable),
        "steps": trainer.steps,
        "resumed_from_step": first,
        "seconds": round(time.monotonic() - started, 1),
    }
    with replacing(run / METRICS_FILE) as draft:
        draft.write_text(json.dumps(metrics, indent=1) + "\n")
    return metrics


def _trained_model(run: Path, trainer: Trainer, people: list[str], photos: Indices) -> FaceModel:
    settings, weight = trainer.settings, trainer.classifier.weight
    if trainer.cluster.group and (last := checkpoints.latest(run)):
        weight = checkpoints.all_class_weights(last, trainer)
    pretrained = settings.pretrained or bool(settings.weights)
    return FaceModel(trainer.network, weight, people, photos, bool(settings.aligned), pretrained)


def _test(model: FaceModel, loader: Loader, held_out: Faces) -> dict[str, Any]:
    batches = np.array_split(np.arange(len(held_out)), len(held_out) // 64 + 1)
    parts = [
        (model.network(x.to(model.device)), ok)
        for x, ok in loader.batches(held_out, batches)
        if len(x)
    ]
    if not any(ok.any() for _, ok in parts):
        return {"accuracy": None, "held_out_photos": 0, "by_feature": {}}
    features, readable = (torch.cat(column) for column in zip(*parts, strict=True))
    result = closed_set(model, features[readable], torch.from_numpy(held_out.labels)[readable])
    return {
        "accuracy": result["accuracy"],
        "held_out_photos": result["photos"],
        "by_feature": result["by_feature"],
    }

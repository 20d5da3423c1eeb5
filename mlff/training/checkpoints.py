"""Checkpoints: a folder of safetensors shards, which any number of processes can load.

torch.distributed.checkpoint's default format holds a pickle, which would run code on loading.
"""

import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard

from ..errors import MlffError
from ..files import sync
from .trainer import Trainer

VERSION = 1
FOLDER, PROGRESS = "checkpoints", "progress.json"


def latest(run: Path) -> Path | None:
    return max((run / FOLDER).glob("step-*"), default=None)


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # it remarks on having one process
            yield
    except dcp.CheckpointException as error:
        cause = next(iter(error.failures.values()))[0]
        raise MlffError(f"{action}: {cause}") from None
    except (OSError, KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise MlffError(f"{action}: {error}") from error


def _tensors(trainer: Trainer) -> dict[str, Tensor]:
    cluster, sharded = trainer.cluster, trainer.sharded_state()
    if cluster.group:
        mesh = DeviceMesh.from_group(cluster.group, cluster.device.type)
        for name, x in sharded.items():
            shape = torch.Size((trainer.classifier.classes, x.shape[1]))
            sharded[name] = DTensor.from_local(x, mesh, [Shard(0)], shape=shape, stride=x.stride())
    return trainer.replicated_state() | sharded


def save(run: Path, trainer: Trainer, step: int, data: str) -> None:
    """The folder gets its name only when it is whole, and only then are older ones removed."""
    cluster, draft = trainer.cluster, run / FOLDER / "draft"
    action = f"cannot write a checkpoint in {run}; the last one is intact"
    with cluster.together(), _reporting(action):
        if not cluster.rank:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
    try:
        with _reporting(action):
            writer = dcp.HuggingFaceStorageWriter(str(draft), save_distributed=True)
            tensors = {name: x.contiguous() for name, x in _tensors(trainer).items()}
            dcp.save(tensors, storage_writer=writer, no_dist=not cluster.group)
        with cluster.together(), _reporting(action):
            if not cluster.rank:
                progress = {
                    "version": VERSION,
                    "step": step,
                    "data": data,
                    "scaler": trainer.scaler.state_dict(),
                }
                progress["files"] = {path.name: path.stat().st_size for path in draft.iterdir()}
                (draft / PROGRESS).write_text(json.dumps(progress))
                _publish(draft, draft.with_name(f"step-{step:012}"))
    except MlffError:
        shutil.rmtree(draft, ignore_errors=True)
        raise


def _publish(draft: Path, final: Path) -> None:
    for path in *draft.iterdir(), draft:
        sync(path)
    draft.rename(final)
    sync(final.parent)
    for old in set(final.parent.glob("step-*")) - {final}:
        shutil.rmtree(old)


def load(folder: Path, trainer: Trainer, data: str) -> int:
    """Returns the number of steps that were done."""
    with _reporting(f"{folder}: cannot load the checkpoint"):
        progress: dict[str, Any] = json.loads((folder / PROGRESS).read_text())
        if progress["version"] > VERSION:
            raise MlffError(f"{folder}: format version {progress['version']} needs a newer MLFF")
        if progress["data"] != data:
            raise MlffError(f"{folder}: this run was started on other photos than these")
        for name, size in progress["files"].items():  # the reader would not miss a shard
            if (folder / name).stat().st_size != size:
                raise MlffError(f"{folder / name}: this file has changed since it was written")
        reader = dcp.HuggingFaceStorageReader(str(folder))
        dcp.load(_tensors(trainer), storage_reader=reader, no_dist=not trainer.cluster.group)
        if progress["scaler"]:
            trainer.scaler.load_state_dict(progress["scaler"])
        return progress["step"]


def all_class_weights(folder: Path, trainer: Trainer) -> Tensor:
    """Joins the shards in one process's main memory; they may not fit on a GPU together."""
    weights = {
        "classes.weight": torch.empty(
            trainer.classifier.classes, trainer.classifier.weight.shape[1]
        )
    }
    with _reporting(f"{folder}: cannot load the checkpoint"):
        dcp.load(weights, storage_reader=dcp.HuggingFaceStorageReader(str(folder)), no_dist=True)
    return weights["classes.weight"]

"""Checkpoints: a folder of small safetensors files, which any number of processes can load.

torch.distributed.checkpoint would keep a pickle or, with its safetensors writer, two more copies of
a shard in memory, and has no checksums.
"""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.content import digest
from ..errors import MlffError
from ..files import replacing, sync
from ..models.storage import open_tensors, read_safetensors, reporting_damage, save_tensors
from .folder import RunFolder
from .trainer import Trainer

VERSION, KIND, PROGRESS = 2, "checkpoint", "progress.json"
PART_BYTES = 32 << 20  # a file holds about so much, and so saving needs no more memory than that
CLASS_PART = re.compile(r"classes-(\d+)-(\d+)\.safetensors")
HEAD_STEPS = re.compile(r"optimizer\.network\.heads\..*\.step")


@dataclass(frozen=True)
class Progress:
    version: int
    step: int
    data: str  # the split's checksum
    scaler: dict[str, Any]
    files: dict[str, int]  # and their sizes
    ranks: int = 1
    frozen_head: bool = False

    def checksum(self) -> int:
        return digest(json.dumps(asdict(self), sort_keys=True).encode())


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise MlffError(f"{action}: {error}") from error


def _parts(trainer: Trainer) -> Iterator[tuple[str, dict[str, Tensor], int]]:
    """This process's files: their names, tensors, and first rows."""
    cluster = trainer.cluster
    if cluster.rank:
        yield f"buffers-{cluster.rank}", trainer.local_state(), 0
    else:
        groups: dict[int, dict[str, Tensor]] = {}
        before = 0
        for name, x in trainer.replicated_state().items():
            groups.setdefault(before // PART_BYTES, {})[name] = x
            before += x.nbytes
        yield from ((f"network-{number}", group, 0) for number, group in groups.items())
    state, shard = trainer.sharded_state(), cluster.shard(trainer.classifier.classes)
    step = max(1, PART_BYTES // sum(x[0].nbytes for x in state.values()))
    for row in range(0, len(shard), step):
        rows = shard[row : row + step]
        tensors = {name: x[row : row + step] for name, x in state.items()}
        yield f"classes-{rows.start}-{rows.stop}", tensors, rows.start


def save(run: RunFolder, trainer: Trainer, step: int, data: str) -> None:
    """The folder gets its name only when it is whole, and only then are older ones removed."""
    cluster, draft = trainer.cluster, run.checkpoints / "draft"
    action = f"cannot write a checkpoint in {run.path}; the last one is intact"
    try:
        with cluster.together(), _reporting(action):
            if not cluster.rank:
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir(0o700, parents=True)
        with cluster.together(), _reporting(action):
            for name, tensors, row in _parts(trainer):
                info = {"step": step, "first_row": row}
                save_tensors(draft / f"{name}.safetensors", KIND, info, tensors)
        with cluster.together(), _reporting(action):
            if not cluster.rank:
                files = {path.name: path.stat().st_size for path in sorted(draft.iterdir())}
                scaler, frozen = trainer.scaler.state_dict(), trainer.objective.frozen_head
                _publish(
                    run, draft, Progress(VERSION, step, data, scaler, files, cluster.size, frozen)
                )
    except MlffError:
        shutil.rmtree(draft, ignore_errors=True)
        raise


def _publish(run: RunFolder, draft: Path, progress: Progress) -> None:
    with replacing(draft / PROGRESS, private=True) as file:
        file.write_text(json.dumps(asdict(progress) | {"checksum": progress.checksum()}))
    older = run.all_checkpoints()
    draft.rename(run.checkpoint(progress.step))
    sync(run.checkpoints)
    for folder in older:
        shutil.rmtree(folder)


def read_progress(folder: Path) -> Progress:
    with _reporting(f"{folder}: cannot load the checkpoint"):
        values = json.loads((folder / PROGRESS).read_text())
        if values["version"] > VERSION:
            raise MlffError(f"format version {values['version']} needs a newer MLFF")
        checksum, progress = values.pop("checksum", None), Progress(**values)
        if progress.version > 1 and checksum != progress.checksum():
            raise MlffError(f"{PROGRESS} is damaged: it does not match its checksum")
        for name, size in progress.files.items():
            if (folder / name).stat().st_size != size:
                raise MlffError(f"{name} has changed since it was written")
    return progress


def _stored(file: Path, progress: Progress) -> Iterator[tuple[str, int, Tensor]]:
    """Each tensor's name, its first row in the whole, and its values."""
    if progress.version == 1:  # a shard as torch.distributed.checkpoint wrote it
        with reporting_damage(file, KIND):
            metadata, tensors = read_safetensors(file)
            places = json.loads(metadata["DCP_SHARDING_INFO"])
            # It has no checksum, but the heads' step counts come last, and show a file that a crash
            # left ending in zeros. Only a loss scaler can keep them at 0.
            counts = [x for name, x in tensors.items() if HEAD_STEPS.fullmatch(name)]
            if not progress.scaler and not all(counts):
                raise ValueError("part of it is zeros")
        yield from ((name, sum(places[name]["saved_offsets"]), x) for name, x in tensors.items())
        return
    with open_tensors(file, KIND) as stored:
        if stored.info["step"] != progress.step:
            raise MlffError(f"{file}: this is from another checkpoint")
    yield from ((name, stored.info["first_row"], x) for name, x in stored.tensors.items())


def _fill(
    folder: Path,
    progress: Progress,
    whole: Mapping[str, Tensor],
    sharded: Mapping[str, Tensor],
    rows: range,
) -> None:
    """The `sharded` tensors get those `rows` of the classes."""
    filled: Counter[str] = Counter()
    for file in progress.files:
        part = CLASS_PART.fullmatch(file)
        if part and (int(part[1]) >= rows.stop or int(part[2]) <= rows.start):
            continue
        if file.startswith("buffers-") or (file.startswith("network-") and not whole):
            continue
        for name, first, x in _stored(folder / file, progress):
            if name in whole and x.shape == whole[name].shape:
                filled[name] = whole[name].copy_(x).numel()
            elif name in sharded and x.shape[1:] == sharded[name].shape[1:]:
                start, stop = max(first, rows.start), min(first + len(x), rows.stop)
                if start < stop:
                    target = sharded[name][start - rows.start : stop - rows.start]
                    filled[name] += target.copy_(x[start - first : stop - first]).numel()
    for name, x in (*whole.items(), *sharded.items()):
        if filled[name] != x.numel():
            raise MlffError(f"it lacks {name} of shape {list(x.shape)}; was config.toml changed?")


def load(folder: Path, progress: Progress, trainer: Trainer) -> None:
    cluster = trainer.cluster
    with cluster.together(), _reporting(f"{folder}: cannot load the checkpoint"):
        rows = cluster.shard(trainer.classifier.classes)
        _fill(folder, progress, trainer.replicated_state(), trainer.sharded_state(), rows)
        if cluster.rank and progress.ranks == cluster.size:  # otherwise all take the first's
            local = trainer.local_state()
            for name, _, x in _stored(folder / f"buffers-{cluster.rank}.safetensors", progress):
                local[name].copy_(x)
        if progress.scaler:
            trainer.scaler.load_state_dict(progress.scaler)


def all_class_weights(folder: Path, trainer: Trainer) -> Tensor:
    """Joins the shards in one process's main memory; they may not fit on a GPU together."""
    classes, progress = trainer.classifier.classes, read_progress(folder)
    weight = torch.empty(classes, trainer.classifier.weight.shape[1])
    with _reporting(f"{folder}: cannot load the checkpoint"):
        _fill(folder, progress, {}, {"classes.weight": weight}, range(classes))
    return weight

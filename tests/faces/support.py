import io
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file

import mlff
from mlff.training.trainer import Trainer

TINY = {
    "size": 16,
    "dim": 32,
    "epochs": 2,
    "batch_size": 14,
    "precision": "float32",
    "device": "cpu",
    "threads": 1,
}


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (TINY | settings).items()]


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


PICTURES = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
IMAGES = [encoded(picture) for picture in PICTURES]


def names(faces):
    return [faces.people[label] for label in faces.labels]


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(IMAGES[0])


def random_templates(count, size=160, seed=0):
    vectors = np.random.default_rng(seed).standard_normal((count, size), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def at_step(monkeypatch, when, action):
    step = Trainer.step

    def acting(trainer, number, *batch):
        if number == when:
            action(trainer)
        return step(trainer, number, *batch)

    monkeypatch.setattr(Trainer, "step", acting)


def stopped_run(data, run, **settings):
    """A run that a signal stopped after its third step."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 2, lambda _: signal.raise_signal(signal.SIGTERM))
        mlff.train(data, run, **TINY | settings)
    return run


def weights(run):
    """The model's tensors, but for the digests of its photos."""
    tensors = load_file(run / "model.safetensors")
    return {name: x for name, x in tensors.items() if not name.startswith("photo")}


def start(*arguments, ranks=1, path=None, **options):
    """Starts `python -m ...`, under torchrun if there are several ranks. `path` has the module."""
    launcher = [
        "-m",
        "torch.distributed.run",
        "--local-addr=127.0.0.1",
        "--standalone",
        f"--nproc-per-node={ranks}",
    ]
    return subprocess.Popen(
        [sys.executable, *(launcher if ranks > 1 else []), "-m", *map(str, arguments)],
        env=os.environ
        | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        | ({"PYTHONPATH": f"{path}:{Path(__file__).parents[2]}"} if path else {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def finish(process):
    out, messages = process.communicate(timeout=300)
    assert process.returncode == 0, messages
    return out


MAGIC = struct.pack("<I", 0xCED7230A)


def write_recordio(folder, records):
    """`records` maps each key to (a label or a list of them, the body)."""
    data, lines = b"", []
    for key, (label, body) in records.items():
        many = label if isinstance(label, list) else []
        payload = (
            struct.pack(f"<IfQQ{len(many)}f", len(many), 0 if many else label, key, 0, *many) + body
        )
        lines.append(f"{key}\t{len(data)}\n")
        cuts = [i for i in range(0, len(payload), 4) if payload[i : i + 4] == MAGIC]
        parts = [payload[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, None], strict=True)]
        for flag, part in zip([1, *[2] * (len(cuts) - 1), 3] if cuts else [0], parts, strict=True):
            data += MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
    (folder / "train.rec").write_bytes(data)
    (folder / "train.idx").write_text("".join(lines))
    return folder


def in_a_row(*photos):
    """A group photo, from portraits of 250 × 250."""
    return np.hstack([mlff.read_image(photo) for photo in photos])

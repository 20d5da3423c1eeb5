"""`python -m benchmarks.training FACES`: where a whole default run's time goes, and its speed
beside plain_training.py's. FACES is a folder of people, with aligned photos."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import torch

import mlff
from mlff.data import augment, loading
from mlff.training import checkpoints, objective, trainer
from mlff.training.config import read_config

from .report import markdown

STAGES = {
    "decoding": (loading.Loader, "__init__"),
    "augmentation": (augment.Augmentation, "__call__"),
    "forward": (objective.Objective, "forward"),
    "backward": (torch.Tensor, "backward"),
    "optimisers": (trainer.Trainer, "_update"),
    "checkpoints": (checkpoints, "save"),
}
PEERS = {
    "Plain script, float32": [],
    "with bfloat16 autocast": ["--mixed"],
    "and the fused operators": ["--mixed", "--fused"],
}


def profiled_run(faces, **settings):
    """Photos a second over the whole call, each stage's share of it, and the run's settings."""
    spent = Counter()

    def timed(name, function):
        def call(*arguments, **keywords):
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            spent[name] += time.perf_counter() - start
            return result

        return call

    with tempfile.TemporaryDirectory() as run, ExitStack() as stack:
        for name, (owner, method) in STAGES.items():
            stack.enter_context(
                mock.patch.object(owner, method, timed(name, getattr(owner, method)))
            )
        start = time.perf_counter()
        steps = mlff.train(faces, run, aligned=True, device="cpu", **settings)["steps"]
        total, chosen = time.perf_counter() - start, read_config(Path(run, "config.toml"))
    spent["the rest"] = total - spent.total()
    return steps * chosen["batch_size"] / total, {k: x / total for k, x in spent.items()}, chosen


def plain_rate(faces, dim, flags):
    """The better of decoding in the training process and in a worker."""
    command = [
        sys.executable,
        "-m",
        "benchmarks.plain_training",
        faces,
        "1",
        f"--dim={dim}",
        *flags,
    ]
    outputs = (subprocess.check_output([*command, f"--workers={count}"]) for count in (0, 1))
    return max(json.loads(output)["photos_per_second"] for output in outputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces")
    parser.add_argument("--epochs", type=int, help="of our run; default: to suit the data")
    options = parser.parse_args()
    ours, shares, settings = profiled_run(options.faces, epochs=options.epochs)
    rates = {name: plain_rate(options.faces, settings["dim"], x) for name, x in PEERS.items()}
    rates[f"`mlff.train`, all {settings['epochs']} epochs"] = ours
    with mock.patch.object(loading, "CACHE_BYTES", 0):
        rates["`mlff.train`, streaming from disk, 2 epochs"] = profiled_run(
            options.faces, epochs=2
        )[0]
    plain = next(iter(rates.values()))
    rows = ([name, f"{rate:,.0f}", f"{rate / plain:.2f}×"] for name, rate in rates.items())
    print(markdown([["", "photos/s", "speed"], *rows]))
    print(", ".join(f"{name} {share:.1%}" for name, share in shares.items()))


if __name__ == "__main__":
    main()

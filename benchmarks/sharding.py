"""Each rank's memory and step time.

torchrun --standalone --nproc-per-node 2 -m benchmarks.sharding CLASSES SHARE
"""

import resource
import statistics
import sys

import numpy as np
import torch

import mlff
from mlff.data.faces import Faces
from mlff.devices import choose_device
from mlff.training.cluster import join
from mlff.training.recipe import resolve
from mlff.training.trainer import Trainer

from . import machine

if __name__ == "__main__":
    classes, share = int(sys.argv[1]), float(sys.argv[2])
    with join(choose_device()) as cluster:
        faces = Faces(None, np.arange(classes), np.arange(classes), [])
        settings = mlff.Settings(
            backbone="compact", dim=512, batch_size=128, class_share=share, aligned=True
        )
        trainer = Trainer(resolve(settings, faces, cluster.device), faces.labels, cluster)
        count, size = len(cluster.own_part(trainer.batch(0))), trainer.network.architecture.size
        batch = (
            torch.randint(256, (count, size, size, 3), dtype=torch.uint8),
            torch.ones(count, dtype=torch.bool),
        )
        times = [
            machine.seconds(lambda i=i: trainer.step(i, *batch), cluster.device.type)
            for i in range(4)
        ]
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        if cluster.device.type == "cuda":
            memory = torch.cuda.max_memory_allocated()
        print(
            f"rank {cluster.rank}: {statistics.median(times[1:]):.2f} s, {memory / 1e9:.2f} GB\n",
            end="",
        )

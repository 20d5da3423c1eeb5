"""`python -m benchmarks.loader DATA`: training speed with photos cached, and streamed."""

import sys
import time

import mlff
from mlff.data import loading
from mlff.models.model import choose_device
from mlff.training.cluster import Cluster
from mlff.training.recipe import resolve
from mlff.training.trainer import Trainer

STEPS, WARM_UP = 60, 10

if __name__ == "__main__":
    faces, cluster = mlff.open_faces(sys.argv[1]), Cluster(choose_device())
    settings = resolve(mlff.Settings(), faces, cluster.device)
    for name, loading.CACHE_BYTES in ("cached", float("inf")), ("streamed", 0):
        loader = loading.Loader(faces, settings.size, settings.workers)
        trainer, busy = Trainer(settings, loader.faces.labels, cluster), 0
        for step, batch in enumerate(
            loader.batches(loader.faces, map(trainer.batch, range(STEPS)))
        ):
            began = time.perf_counter()
            if step == WARM_UP:
                start, busy = began, 0
            trainer.step(step, *batch).item()
            busy += (end := time.perf_counter()) - began
        rate = (STEPS - WARM_UP) * trainer.batch_size / (end - start)
        print(f"{name}: {rate:.0f} photos/s, {1 - busy / (end - start):.1%} spent waiting")

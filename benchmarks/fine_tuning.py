"""`python -m benchmarks.fine_tuning LFW MODEL`: a model before and after default fine-tuning, on
the splits of `benchmarks.ablation`."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import mlff

from .ablation import split, unseen_rates


def nearest_centroid(model, training, test):
    known, new = (model.embed(x.photos(), aligned=True) for x in (training, test))
    centroids = np.stack([known[training.labels == x].mean(0) for x in range(len(training.people))])
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
    return np.mean((new @ centroids.T).argmax(1) == test.labels)


if __name__ == "__main__":
    (regulars, unseen), weights = split(Path(sys.argv[1])), sys.argv[2]
    with tempfile.TemporaryDirectory() as run:
        result = mlff.train(regulars, run, weights=weights, aligned=True)
        print(f"Named {result.accuracy:.2%} of {result.held_out_photos}, in {result.seconds} s")
        print(result.by_feature)
        for title, model in ("Before", mlff.load(weights)), ("After", mlff.load(run)):
            centroid = nearest_centroid(model, *regulars.split(0.25, 0))
            rate = list(unseen_rates(model, unseen).values())[-1]
            print(f"{title}: nearest centroid {centroid:.2%}, unseen people {rate:.2%}", flush=True)

"""`python -m benchmarks.ablation LFW --out FOLDER`: what each part of the method contributes.

Each model is trained on the people with at least ten photos, split 3:1 by photo. It then verifies
all pairs of View 1's test people who are not among those. Run it again to resume.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import torch

import mlff
from mlff.data.people import keep_people
from mlff.evaluation.all_pairs import true_accept_rate

from .report import markdown

ROWS = {
    "MLFF": {},
    "AM-Softmax: the last level alone": {"method": "am-softmax"},
    "Without the other levels": {"levels": 1},
    "Without subspace fusion": {"subspace_fusion": False},
    "Without decision fusion": {"decision_fusion": False},
}
LEAST_PHOTOS = 10


def split(lfw, part="Test"):
    """The people to train on, and unseen people of one part of View 1."""
    faces = mlff.open_faces(lfw / "faces")
    regulars = faces.take(np.bincount(faces.labels)[faces.labels] >= LEAST_PHOTOS).compact()
    others = keep_people(faces, lfw / f"peopleDev{part}.txt")
    return regulars, others.take(~others.is_of(regulars.people)).compact()


def unseen_rates(model, unseen):
    scorings = model.scorings(model.features(unseen.photos(), aligned=True)[0])
    return {name: true_accept_rate(x, unseen.labels) for name, x in scorings.items()}


def measure(lfw, out, settings):
    folder = out / "_".join(f"{name}={x}" for name, x in settings.items())
    if not (file := folder / "result.json").exists():
        regulars, unseen = split(lfw)
        result = mlff.train(regulars, folder, resume=True, aligned=True, **settings)
        file.write_text(json.dumps(result | {"unseen": unseen_rates(mlff.load(folder), unseen)}))
    return json.loads(file.read_text())


def cell(values):
    percents = [100 * x for x in values]
    return (
        f"{mean(percents):.2f} ± {stdev(percents):.2f}"
        if len(percents) > 1
        else f"{percents[0]:.2f}"
    )


def row(name, results):
    unseen = [result["unseen"] for result in results]
    levels = [[x[feature] for x in unseen] for feature in unseen[0] if feature.startswith("level")]
    columns = (
        [result["accuracy"] for result in results],
        [list(x.values())[-1] for x in unseen],
        [x.get("weighted similarity") for x in unseen],
        max(levels, key=mean),
    )
    return [name, *(cell(values) if values[0] else "" for values in columns)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, one thread each")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, torch.set_num_threads, (1,)) as pool:
        runs = {
            (name, seed): pool.submit(measure, options.lfw, options.out, {"seed": seed} | settings)
            for seed in range(options.seeds)
            for name, settings in ROWS.items()
        }
    rows = [row(x, [runs[x, seed].result() for seed in range(options.seeds)]) for x in ROWS]
    print(markdown([["", "Named", "Unseen: template", "Equation 8", "Best level"], *rows]))

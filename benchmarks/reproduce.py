"""The MLFF paper's tables for a folder of people, under its protocol and under honest ones.

    python -m benchmarks.reproduce FACES --out FOLDER [--tables by-photo subspaces ...]

Run it again to resume. Each run has a folder of its own, and FOLDER/tables.md gets the tables.
"""

import argparse
import json
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

import mlff
from mlff.data.augment import Augmentation
from mlff.data.faces import Arrays
from mlff.data.loading import Loader
from mlff.evaluation.closed_set import ClosedSet
from mlff.files import replacing

from .report import markdown

METHODS = {
    "ResNet + AM-Softmax": {"method": "am-softmax"},
    "ResNet + centre loss": {"method": "center-loss"},
    "LightCNN + AM-Softmax": {"method": "am-softmax", "backbone": "lightcnn-half"},
    "MLFF": {},
}
PAPER_METHODS = dict(zip(METHODS, (0.9821, 0.9814, 0.9581, 0.9910), strict=True))
PAPER_SUBSPACES = {2: 0.9847, 4: 0.9910, 8: 0.9879, 16: 0.9862, 32: 0.9889, 64: 0.9855}
TABLES = "by-photo", "unseen", "leaky", "subspaces"
COPIES, SIZE, LEAST_PHOTOS = 8, 74, 10


@dataclass(frozen=True)
class Run:
    protocol: str
    settings: dict = field(hash=False)

    @property
    def name(self):
        return "_".join([self.protocol, *(f"{k}={v}" for k, v in sorted(self.settings.items()))])


def plan(options):
    """{table: {row: (the paper's figure on LFW, runs)}}"""

    def runs(protocol, seeds, **settings):
        return [Run(protocol, settings | {"seed": seed}) for seed in range(seeds)]

    leaky = {"epochs": options.leaky_epochs, "batch_size": 128, "dim": 128}
    unseen = {"epochs": options.unseen_epochs}
    pretrained = {
        "backbone": options.timm,
        "pretrained": True,
        "epochs": options.timm_epochs,
        "learning_rate": options.timm_learning_rate,
    }
    tables = {
        "by-photo": {
            name: (None, runs("by-photo", options.seeds, **x)) for name, x in METHODS.items()
        },
        "unseen": {
            **{
                name: (None, runs("unseen", options.seeds, **METHODS[name], **unseen))
                for name in ("ResNet + AM-Softmax", "MLFF")
            },
            f"MLFF on pretrained {options.timm}": (None, runs("unseen", 1, **pretrained)),
        },
        "leaky": {
            name: (PAPER_METHODS[name], runs("leaky", 1, **x, **leaky))
            for name, x in METHODS.items()
        },
        "subspaces": {
            f"k = {k}": (figure, runs("by-photo", 1, **({} if k == 4 else {"subspaces": k})))
            for k, figure in PAPER_SUBSPACES.items()
        },
    }
    return {name: tables[name] for name in options.tables}


def augment_then_split(faces, seed):
    """The paper's protocol, which leaks: copies of one photo land on both sides of the split."""
    torch.manual_seed(seed)
    loader = Loader(faces, SIZE, 0)
    faces, order = loader.faces, np.tile(np.arange(len(loader.faces)), COPIES)
    batches = loader.batches(faces, np.array_split(order, len(order) // 512 + 1))
    pixels = torch.cat([Augmentation()(x).round().to(torch.uint8) for x, _ in batches]).contiguous()
    copies = replace(
        faces, store=Arrays(pixels.numpy()), items=np.arange(len(order)), labels=faces.labels[order]
    )
    is_test = np.random.default_rng(seed).permutation(len(order)) < len(order) // 4
    return copies.take(~is_test), copies.take(is_test)


def measure(run, options):
    folder, faces = options.out / run.name, mlff.open_faces(options.faces)
    settings = {"resume": True, "aligned": options.aligned, "checkpoint_seconds": 60} | run.settings
    if run.protocol == "by-photo":
        regulars = faces.take(np.bincount(faces.labels)[faces.labels] >= LEAST_PHOTOS).compact()
        result = mlff.train(regulars, folder, **settings)
        return result | {"tested": result["held_out_photos"]}
    if run.protocol == "unseen":
        mlff.train(faces, folder, people=options.people, holdout=0, **settings)
        model = mlff.load(folder)
        result = mlff.evaluate(model, options.faces, pairs=options.pairs)["verification"]
        return result | {"tested": result["pairs"]}
    training, test = augment_then_split(faces, run.settings["seed"])
    mlff.train(training, folder, holdout=0, augment=False, size=SIZE, **settings)
    model = mlff.load(folder)
    number = {name: index for index, name in enumerate(model.people)}
    labels = torch.tensor([number.get(name, -1) for name in test.people])[test.labels]
    result = ClosedSet.of(model, model.features(test.photos(), aligned=True)[0], labels)
    return result | {"tested": len(test)}


def result_of(run, options):
    file = options.out / run.name / "result.json"
    if not file.exists():
        result = measure(run, options)
        with replacing(file) as draft:
            draft.write_text(json.dumps(result, indent=1))
        print(f"{run.name}: {result['accuracy']:.4f}", flush=True)
    return json.loads(file.read_text())


def row(name, paper, results):
    accuracies = [100 * result["accuracy"] for result in results]
    mean, tested = statistics.mean(accuracies), results[0]["tested"]
    if len(results) > 1:
        spread = (
            f"s.d. {statistics.stdev(accuracies):.2f}: {', '.join(f'{x:.2f}' for x in accuracies)}"
        )
    elif isinstance(headline := list(results[0]["by_feature"].values())[-1], dict):
        spread = f"s.e. {100 * headline['standard_error']:.2f} over folds; {results[0]['overlap']}"
    else:
        spread = f"binomial s.e. {(mean * (100 - mean) / tested) ** 0.5:.2f}"
    return [name, f"{mean:.2f}%", spread, f"{tested:,}", f"{paper:.2%}" if paper else "–"]


def section(title, table, results):
    header = ["", "accuracy", "spread", "tested on", "the paper, on LFW"]
    rows = (row(name, paper, [results[x] for x in runs]) for name, (paper, runs) in table.items())
    return f"## {title}\n\n{markdown([header, *rows])}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--people", help="for 'unseen': whom to train on")
    parser.add_argument("--pairs", help="for 'unseen': pairs of other people")
    parser.add_argument(
        "--aligned", action="store_true", default=None, help="the photos are five-point crops"
    )
    parser.add_argument("--seeds", type=int, default=3, help="for 'by-photo' and 'unseen'")
    parser.add_argument("--leaky-epochs", type=int, default=6)
    parser.add_argument("--unseen-epochs", type=int, default=60)
    parser.add_argument("--timm", default="resnet18.a1_in1k")
    parser.add_argument("--timm-epochs", type=int, default=10)
    parser.add_argument("--timm-learning-rate", type=float, default=0.005)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; they share the cores")
    options = parser.parse_args()
    if not (options.people and options.pairs) and "unseen" in options.tables:
        print("Leaving out the table of unseen people, which needs --people and --pairs.")
        options.tables = [name for name in options.tables if name != "unseen"]

    tables, threads = plan(options), max(1, torch.get_num_threads() // options.jobs)
    listed = (run for table in tables.values() for _, some in table.values() for run in some)
    runs = list(dict.fromkeys(listed))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, torch.set_num_threads, (threads,)) as pool:
        results = dict(zip(runs, pool.map(result_of, runs, [options] * len(runs)), strict=True))
    text = "\n\n".join(section(title, table, results) for title, table in tables.items())
    (options.out / "tables.md").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()

import dataclasses
import json
import pickle
import shutil
import tomllib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mlff
import mlff_kernels as mk
from mlff.data import loading
from mlff.data.augment import Augmentation
from mlff.data.synthetic import synthetic_faces
from mlff.models.architecture import Architecture
from mlff.models.network import FaceNetwork
from mlff.training.classifier import Classifier, sample_classes
from mlff.training.cluster import Cluster
from mlff.training.recipe import backend_of, resolve
from mlff.training.trainer import Trainer
from mlff_kernels import margins

from .support import TINY, flags, weights

CPU = Cluster(torch.device("cpu"))


def loss_curve(steps=30, **settings):
    faces = synthetic_faces(7, 8, size=16)
    trainer = Trainer(
        resolve(mlff.Settings(**TINY | {"epochs": 8} | settings), faces, CPU.device),
        faces.labels,
        CPU,
    )
    pixels = torch.from_numpy(faces.store.pixels)
    readable = torch.ones(trainer.batch_size, dtype=torch.bool)
    return np.array([trainer.step(i, pixels[trainer.batch(i)], readable) for i in range(steps)])


def test_fused_and_eager_training_follow_one_curve():
    """In float64, since a deep network soon magnifies float32's rounding whatever the kernel."""
    faces = synthetic_faces(7, 4, size=16)
    x = torch.from_numpy(faces.store.pixels).double() / 127.5 - 1
    labels = torch.from_numpy(faces.labels)

    def curve(backend, loss_of):
        torch.manual_seed(0)
        network = FaceNetwork(Architecture(size=16, dim=32)).double()
        network.fusion.backend = backend
        weight = torch.randn(7, 32, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.SGD([*network.parameters(), weight], lr=3e-4, momentum=0.9)
        for _ in range(30):
            optimizer.zero_grad()
            features = mlff.FusionHead.forward(network, network.backbone(x.permute(0, 3, 1, 2)))
            loss = loss_of(features, network.decision_center, weight, labels)
            loss.backward()
            optimizer.step()
            yield loss.item()

    fused = list(curve("cpu", mk.mlff_loss))
    eager = list(curve("reference", mk.reference.mlff_loss))
    np.testing.assert_allclose(fused, eager, rtol=1e-8)
    assert fused[-1] < 0.1 * fused[0]


def test_the_trainers_head_follows_one_curve_in_float32():
    fused, eager = (
        loss_curve(backend=x, freeze=True, learning_rate=3e-3) for x in ("cpu", "reference")
    )
    np.testing.assert_allclose(fused, eager, rtol=1e-3)
    assert fused[-4:].mean() < 0.8 * fused[:4].mean()


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "am-softmax"},
        {"method": "center-loss"},
        {"margin_kind": "arc"},
        {"class_share": 0.5, "batch_size": 7, "epochs": 10, "steps": 80},
        {"accumulate": 3},
        {"precision": "bfloat16"},
        {"precision": "float16", "freeze": True},
        {"backbone": "lightcnn-half"},
    ],
    ids=str,
)
def test_each_way_of_training_learns(settings):
    curve = loss_curve(**settings)
    assert curve[-6:].mean() < 0.8 * curve[:3].mean()


def test_command(cli, people, tmp_path):
    (tmp_path / "base.toml").write_text('Method = "am-softmax"\nseed = 5\nsubspaces = 2\n')
    result = cli(
        "train",
        people,
        "--out",
        tmp_path / "run",
        "--config",
        tmp_path / "base.toml",
        *flags(seed=6),
    )
    assert result == json.loads((tmp_path / "run/metrics.json").read_text())
    assert (result["method"], result["held_out_photos"], result["resumed_from_step"]) == (
        "am-softmax",
        14,
        0,
    )
    assert "seed = 6\n" in (tmp_path / "run/config.toml").read_text()
    assert "Assuming the photos are not aligned" in cli.messages


def test_finished_run(finished_run):
    assert json.loads((finished_run / "metrics.json").read_text())["accuracy"] > 0.9
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    curve = events.EventAccumulator(str(finished_run / "tensorboard")).Reload().Scalars("loss")
    assert [point.step for point in curve] == list(range(1, 76))


@pytest.mark.parametrize("streaming", [False, True])
def test_broken_files_are_named_and_cost_nothing(cli, people, tmp_path, monkeypatch, streaming):
    if streaming:
        monkeypatch.setattr(loading, "CACHE_BYTES", 0)
    folder = shutil.copytree(people, tmp_path / "people")
    (min(folder.iterdir()) / "broken.jpg").touch()
    result = cli("train", folder, "--out", tmp_path / "run", *flags(epochs=3))
    assert result["unreadable_photos"] == 1
    assert cli.messages.count("broken.jpg") == 1
    assert all(x.isfinite().all() for x in weights(tmp_path / "run").values())
    assert mlff.load(tmp_path / "run").people == mlff.open_faces(people).people


def test_streaming_trains_the_same_model(people, tmp_path, monkeypatch):
    mlff.train(people, tmp_path / "cached", **TINY)
    monkeypatch.setattr(loading, "CACHE_BYTES", 0)
    mlff.train(people, tmp_path / "streamed", **TINY, workers=2)
    torch.testing.assert_close(
        weights(tmp_path / "streamed"), weights(tmp_path / "cached"), rtol=0, atol=0
    )


def test_last_batch_of_one_and_no_holdout(tmp_path):
    result = mlff.train(synthetic_faces(3, 5), tmp_path, **TINY, holdout=0)
    assert (result["training_photos"], result["accuracy"]) == (15, None)


@pytest.mark.parametrize("backbone", ["iresnet18", "resnet18"])
def test_frozen_backbone_stays_as_it_is(people, tmp_path, backbone):
    if backbone == "resnet18":
        pytest.importorskip("timm")
    for epochs in 1, 2:
        mlff.train(
            people,
            tmp_path / str(epochs),
            **TINY | {"epochs": epochs},
            backbone=backbone,
            freeze=True,
        )
    first, second = (mlff.load(tmp_path / name).network for name in "12")
    torch.testing.assert_close(
        first.backbone.state_dict(), second.backbone.state_dict(), rtol=0, atol=0
    )
    assert not torch.equal(first.fusion.weight, second.fusion.weight)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--method=softmax", "method: got 'softmax', expected one of"),
        ("--backbone=nope", "backbone: got 'nope', expected compact"),
        ("--backbone=local-dir:a", "backbone: got 'local-dir:a'"),
        ("--subspaces=5", "subspaces: got 5, expected a divisor of 32"),
        ("--holdout=25", "holdout: got 25.0, expected 0 to 0.99"),
        ("--epochs=0", "epochs: got 0, expected at least 1"),
        ("--epochs=few", "invalid int value"),
        ("--scale=inf", "scale: got inf"),
        ("--accumulate=8", "too small"),
        ("--pretrained", "name a timm backbone"),
        ("--backend=fast", "backend: got 'fast'"),
        ("--device=toaster", "device: cannot use"),
        ("--people=missing.txt", "missing.txt: No such file"),
    ],
)
def test_bad_settings_leave_the_folder_usable(cli, people, tmp_path, flag, cause):
    cli("train", people, "--out", tmp_path, *flags(), flag, fails=cause)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch = 3", "no setting 'epoch'; try 'epochs'"),
        ('seed = "3"', "seed: got '3', expected int"),
        ("= 3", "not valid TOML"),
    ],
)
def test_bad_config(cli, people, tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    cli("train", people, "--out", tmp_path / "run", "--config", tmp_path / "a.toml", fails=cause)


@given(st.sets(st.integers(0, 29)), st.integers(0, 30))
def test_sampled_classes_are_distinct_and_start_with_the_batch(own, extra):
    own, count = np.array(sorted(own), int), min(30, len(own) + extra)
    chosen = sample_classes(own, 30, count, np.random.default_rng(extra))
    assert chosen[: len(own)].tolist() == own.tolist()
    assert len(set(chosen) & set(range(30))) == count


def test_sampling_touches_only_the_sample():
    classifier, labels = Classifier(100, 4, 0.1, 0.1, CPU), np.array([70, 3, 70])
    before = classifier.weight.clone()
    with classifier.for_step(labels, np.random.default_rng(0)) as (weight, renumbered, optimizer):
        assert torch.equal(weight[renumbered], before[labels])
        weight.sum().backward()
        optimizer.step()
    assert (
        (classifier.weight != before).any(1).sum() == classifier.state["exp_avg"].any(1).sum() == 10
    )


def test_augmentation_that_changes_nothing_only_mirrors():
    pixels = torch.randint(256, (20, 8, 8, 3))
    changed = Augmentation(0, 0, 0, 0)(pixels).round()
    kept, mirrored = ((changed == x).flatten(1).all(1) for x in (pixels, pixels.flip(2)))
    assert (kept ^ mirrored).all() and kept.any() and mirrored.any()


def test_demo(cli):
    text = cli("demo", text=True)
    assert "Back end: " in text and "synthetic" in text and "ms eager" in text


def test_orl_briefly(cli, data, tmp_path):
    assert cli("train", data / "orl", "--out", tmp_path, "--epochs", 12)["accuracy"] >= 0.9


@pytest.mark.thorough
def test_orl(cli, data, tmp_path):
    assert cli("train", data / "orl", "--out", tmp_path)["accuracy"] >= 0.95


def test_files_beside_a_config(people, tmp_path):
    (tmp_path / "p.txt").write_text("synthetic-0-001\nsynthetic-0-004\n")
    (tmp_path / "a.toml").write_text('people = "p.txt"\n', encoding="utf-16")
    mlff.train(people, tmp_path / "run", config=tmp_path / "a.toml", **TINY)
    assert mlff.load(tmp_path / "run").people == ["synthetic-0-001", "synthetic-0-004"]


@pytest.mark.parametrize("kind", ["sphere", "combined", "adaface"])
def test_a_margin_that_training_cannot_give_is_refused_first(cli, people, tmp_path, kind):
    cli("train", people, "--out", tmp_path / "run", "--margin-kind", kind, fails=f"got {kind!r}")
    assert not (tmp_path / "run").exists()


def test_a_new_kind_of_margin_can_be_trained_with(people, tmp_path, monkeypatch):
    monkeypatch.setitem(margins.KINDS, "double", lambda margin: margins.additive(2 * margin))
    mlff.train(people, tmp_path / "new", margin_kind="double", margin=0.125, **TINY)
    mlff.train(people, tmp_path / "old", margin=0.25, **TINY)
    torch.testing.assert_close(weights(tmp_path / "new"), weights(tmp_path / "old"))


@given(st.text(st.characters(codec="utf-8"), min_size=1), st.floats(0, 3, width=32))
def test_settings_survive_toml(text, margin):
    settings = mlff.Settings(people=text, margin=np.float32(margin), epochs=np.int64(3))
    assert mlff.Settings(**tomllib.loads(settings.toml())) == settings


def test_results_are_dataclasses_that_read_by_key(people, run):
    result = mlff.train(people, run, resume=True)
    assert result.accuracy == result["accuracy"] == dataclasses.asdict(result)["accuracy"]
    assert json.loads(json.dumps(result)) == result == pickle.loads(pickle.dumps(result))
    assert (result | {"steps": 0})["steps"] == 0


def test_any_available_back_end_can_be_named():
    for name in mk.available_backends():
        settings = mlff.Settings(**TINY, backend=name)
        assert backend_of(resolve(settings, synthetic_faces(2, 2), CPU.device)) == name

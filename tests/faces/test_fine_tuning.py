"""Starting from a trained model, validating, going on for longer, and the head on its own."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import mlff
import mlff_kernels as mk
from mlff.data.synthetic import synthetic_faces
from mlff.evaluation.all_pairs import true_accept_rate
from mlff.training.validation import Validation

from .conftest import write_people
from .support import TINY, finish, flags, start, stopped_run, weights
from .test_pretrained import write_onnx

QUICK = {"epochs": 1, "batch_size": 8, "precision": "float32", "device": "cpu"}


@pytest.fixture(scope="module")
def few(data):
    faces = mlff.open_faces(data / "lfw/faces")
    return faces.take(faces.is_of(["Al_Gore", "Ai_Sugiyama", "Alan_Greenspan"])).compact()


def exact(source, images):
    return mlff.load(source, precision="float32").embed(list(images), aligned=True)


@pytest.mark.parametrize("method", ["mlff", "am-softmax"])
def test_from_dlib(dlib_file, few, tmp_path, method):
    before = exact(dlib_file, few.photos())
    mlff.train(few, tmp_path / "frozen", weights=dlib_file, freeze=True, method=method, **QUICK)
    np.testing.assert_allclose(exact(tmp_path / "frozen", few.photos()), before, atol=2e-6)
    mlff.train(few, tmp_path / "tuned", weights=dlib_file, method=method, **QUICK)
    assert 0.999 < (exact(tmp_path / "tuned", few.photos()) * before).sum(1).min() < 1 - 1e-7


@pytest.mark.parametrize(
    "source", [{}, {"method": "am-softmax"}, {"template": "equation-8", "levels": 2}]
)
def test_from_a_run_with_new_people(people, strangers, tmp_path, source):
    mlff.train(people, tmp_path / "first", **TINY | source)
    photos = sorted(people.glob("*/*"))[:9]
    before = exact(tmp_path / "first", photos)
    run = stopped_run(strangers, tmp_path / "frozen", weights=tmp_path / "first", freeze=True)
    assert (
        mlff.train(strangers, tmp_path / "tuned", weights=tmp_path / "first", **QUICK).people == 20
    )
    shutil.rmtree(tmp_path / "first")
    mlff.train(strangers, run, resume=True)
    np.testing.assert_allclose(exact(run, photos), before, atol=1e-6)
    assert 0.99 < (exact(tmp_path / "tuned", photos) * before).sum(1).min() < 1


def test_from_a_timm_model(few, tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    options = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 3, "num_classes": 16}
    theirs = timm.create_model("vit_tiny_patch16_224", **options)
    theirs.pretrained_cfg |= {"input_size": (3, 32, 32), "mean": (0.4, 0.5, 0.6), "num_classes": 16}
    timm.models._hub.save_for_hf(theirs, tmp_path, model_args=options, safe_serialization=True)
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download", lambda repo_id, filename, **_: str(tmp_path / filename)
    )
    mlff.train(few, tmp_path / "run", weights="hf_hub:owner/face", freeze=True, **QUICK)
    before = exact("hf_hub:owner/face", few.photos())
    monkeypatch.setattr("timm.models._hub.hf_hub_download", None)
    np.testing.assert_allclose(exact(tmp_path / "run", few.photos()), before, atol=1e-5)


def test_weights_that_do_not_fit(cli, dlib_file, people, finished_run, tmp_path):
    for options, cause in [
        ((dlib_file,), "run `mlff align` first"),
        ((dlib_file, "--aligned", "--size", 112), "size: got 112, but"),
        ((finished_run, "--dim", 64), "--reuse backbone takes only that part"),
        ((finished_run, "--backbone", "lightcnn"), "has 'compact'"),
        ((write_onnx(tmp_path / "a.onnx"),), "cannot be trained"),
    ]:
        cli("train", people, "--out", tmp_path / "run", "--weights", *options, fails=cause)
    cli(
        "train",
        people,
        "--out",
        tmp_path / "run",
        "--backbone=dlib",
        "--size=112",
        fails="it takes 150",
    )
    cli(
        "train",
        people,
        "--out",
        tmp_path / "run",
        *flags(dim=64),
        "--weights",
        finished_run,
        "--reuse=backbone",
    )


def test_a_finished_run_gets_more_epochs(cli, people, tmp_path):
    first = cli("train", people, "--out", tmp_path, *flags())
    model = (tmp_path / "model.safetensors").read_bytes()
    cli(
        "train",
        people,
        "--out",
        tmp_path,
        "--resume",
        "--epochs=1",
        fails="the run to resume has 2",
    )
    longer = cli("train", people, "--out", tmp_path, "--resume", "--epochs=25")
    assert (first["steps"], longer["resumed_from_step"], longer["steps"]) == (6, 6, 75)
    assert longer["accuracy"] > first["accuracy"]
    assert (tmp_path / "model-step-6.safetensors").read_bytes() == model


def test_validation_keeps_the_best_model(cli, people, strangers, tmp_path, monkeypatch):
    score, seen = Validation.score, []

    def peaking(validation, model):
        seen.append((score(validation, model), model.fingerprint()))
        return [0.2, 0.7, 0.4][len(seen) - 1]

    monkeypatch.setattr(Validation, "score", peaking)
    result = cli(
        "train", people, "--out", tmp_path, *flags(epochs=6, validate=strangers, validations=3)
    )
    assert [x["epoch"] for x in result["validation"]] == [2, 4, 6] and result["best_epoch"] == 4
    assert "Epoch 4: validation TAR at FAR 0.001 70.00%, the best so far." in cli.messages
    model, faces = mlff.load(tmp_path), mlff.open_faces(strangers)
    assert (
        true_accept_rate(model.embed(faces.photos()), faces.labels),
        model.fingerprint(),
    ) == seen[1]


def test_validation_changes_no_step_and_survives_a_stop(people, strangers, tmp_path):
    pytest.importorskip("sklearn")
    photos = sorted(strangers.glob("*/*"))
    rows = [
        f"{photos[i]},{photos[i + gap]},{int(gap == 1)}" for i in range(0, 72, 4) for gap in (1, 4)
    ]
    (pairs := tmp_path / "pairs.csv").write_text("\n".join(rows))
    settings = {"epochs": 3, "validate": pairs}
    whole = mlff.train(people, tmp_path / "whole", **TINY | settings)
    run = stopped_run(people, tmp_path / "stopped", **settings)
    (run / "checkpoints/validation.json").unlink()
    assert mlff.train(people, run, resume=True).validation == whole.validation
    scored = mlff.evaluate(mlff.load(run), strangers, pairs=pairs).accuracy
    assert scored == pytest.approx(max(x["score"] for x in whole.validation))
    mlff.train(people, tmp_path / "plain", **TINY | {"epochs": 3})
    last = "checkpoints/step-000000000009/network-0.safetensors"
    torch.testing.assert_close(
        *(load_file(tmp_path / x / last) for x in ("plain", "whole")), rtol=0, atol=0
    )


def test_validation_refuses_people_who_are_trained_on(cli, people, strangers, tmp_path):
    mixed = shutil.copytree(strangers, tmp_path / "mixed")
    copied = shutil.copytree(min(people.iterdir()), mixed / "someone")
    command = "train", people, "--out", tmp_path / "run", *flags(validate=mixed)
    cli(*command, fails="8 of its photos are of people who are trained on")
    shutil.rmtree(copied)
    min(mixed.iterdir()).rename(mixed / min(people.iterdir()).name.upper())
    cli(*command, fails="1 of its people, such as SYNTHETIC")


def test_two_processes_validate_without_decision_fusion(people, strangers, tmp_path):
    options = *flags(validate=strangers), "--no-decision-fusion", "--json"
    result = json.loads(
        finish(start("mlff", "train", people, "--out", tmp_path, *options, ranks=2))
    )
    assert len(result["validation"]) == 2 and list(result["by_feature"])[-1] == "fused"
    best = max(row["score"] for row in result["validation"])
    others = mlff.open_faces(strangers)
    assert true_accept_rate(mlff.load(tmp_path).embed(others.photos()), others.labels) == best
    assert weights(tmp_path)["class_weight"].shape == (7, 32)


@given(st.booleans(), st.booleans(), st.integers(1, 4), st.integers(0, 100))
def test_the_head_is_the_equations(subspace_fusion, decision_fusion, count, seed):
    torch.manual_seed(seed)
    shapes = [(5, 9, 15), (17, 6), (23, 6), (11,)][-count:]  # a map, tokens twice, and a vector
    levels, labels = [torch.randn(12, *x).double() for x in shapes], torch.randint(7, (12,))
    switches = {"subspace_fusion": subspace_fusion, "decision_fusion": decision_fusion}
    head = mlff.FusionHead(levels, 7, 16, **switches).double()
    features = head(levels)
    assert features.shape == (12, count + subspace_fusion, 16)
    unit, classes = (
        torch.nn.functional.normalize(x, dim=-1) for x in (features, head.class_weight)
    )
    scores, weighted = list((unit @ classes.T).unbind(1)), unit
    if decision_fusion and features.shape[1] > 1:
        weighted = unit * torch.exp(
            -(features - head.decision_center).square().mean(-1, keepdim=True)
        )
        scores.append((weighted @ classes.T).sum(1))
    margins = 0.2 * torch.nn.functional.one_hot(labels, 7).double()
    expected = sum(torch.nn.functional.cross_entropy(9 * (x - margins), labels) for x in scores)
    torch.testing.assert_close(head.loss(features, labels, scale=9, margin=0.2), expected)
    assert torch.equal(head.classify(features), scores[-1].argmax(1))
    torch.testing.assert_close(head.templates(features, unit=False), weighted.flatten(1))
    # Twelve photos span fewer directions than a template has, so the projection loses nothing.
    head.fit_templates(features)
    whole = mk.reference.normalize(weighted.flatten(1))
    templates = head.templates(features)
    assert templates.shape == (12, 16)
    torch.testing.assert_close(templates @ templates.T, whole @ whole.T)


def test_the_head_says_what_is_wrong():
    head = mlff.FusionHead([torch.zeros(1, 3, 8, 8)])
    with pytest.raises(mlff.MlffError, match=r"made for \[\[3, 8, 8\]\]"):
        head([torch.zeros(2, 3, 9, 9)])
    with pytest.raises(mlff.MlffError, match="has no classes"):
        head.loss(head([torch.randn(2, 3, 8, 8)]), torch.zeros(2, dtype=torch.long))


def test_a_fine_tuned_run_has_seen_what_its_source_saw(cli, run, people, strangers, tmp_path):
    pytest.importorskip("sklearn")
    tuned, source = tmp_path / "tuned", mlff.load(run)
    refused = "train", strangers, "--out", tmp_path / "no", "--weights", run, "--validate", people
    cli(*refused, fails="7 of its people")
    mlff.train(strangers, tuned, weights=str(run), **TINY)
    shutil.rmtree(run)
    mlff.train(strangers, tuned, resume=True, epochs=3)
    model = mlff.load(tuned)
    assert model.earlier_people == source.people and not model.pretrained
    cli("eval", tuned, people, fails="the model trained on 42 of 56 photos")
    others = synthetic_faces(12, 3, seed=2)
    assert mlff.evaluate(model, others).verification.overlap == "unseen people"
    mixed = write_people(shutil.copytree(people, tmp_path / "mixed"), others)
    assert mlff.calibrate(model, mixed).people == 12


def test_photos_that_the_source_trained_on_are_not_called_held_out(run, people, tmp_path, caplog):
    caplog.set_level("INFO", "mlff")
    faces = mlff.open_faces(people)
    first, second = (faces.held_out(0.25, seed, faces.digests()) for seed in (0, 1))
    result = mlff.train(people, tmp_path / "tuned", weights=str(run), seed=1, **TINY)
    assert result.held_out_photos == (first & second).sum() < second.sum()
    assert f"{(second & ~first).sum()} more photos are held out but not" in caplog.text
    assert mlff.load(tmp_path / "tuned").earlier_people == []


def test_few_validation_pairs_get_a_rate_that_they_can_show(cli, people, tmp_path):
    few = write_people(tmp_path / "few", synthetic_faces(10, 3, seed=2))
    cli("train", people, "--out", tmp_path / "run", *flags(validate=few))
    assert "TAR at FAR 0.01 " in cli.messages

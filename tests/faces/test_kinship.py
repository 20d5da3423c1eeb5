from dataclasses import replace

import numpy as np
import pytest
import torch

from mlff import kinship
from mlff.data.synthetic import synthetic_faces
from mlff.faces.detection import Detector
from mlff.kinship import validation
from mlff.kinship.datasets import open_pairs
from mlff.kinship.features import describe
from mlff.kinship.rbfn import Rbfn

pytest.importorskip("sklearn")
pytest.importorskip("skimage")


def test_network_is_the_papers_formula_and_learns_its_widths():
    x = torch.rand(2, 400, 3)
    y = torch.sin(3 * x)
    network = Rbfn.fit(x, y, 20)
    centres, beta, w, w0 = (
        v[1].double()
        for v in (network.centres, network.log_beta.exp(), network.weight, network.bias)
    )
    expected = w0[0] + sum(
        w[j] * torch.exp(-beta[0, j] * (x[1, 0] - centres[j]).square().sum()) for j in range(20)
    )
    torch.testing.assert_close(network(x)[1, 0], expected.float(), atol=1e-4, rtol=0)
    affine = torch.cat([x, torch.ones(2, 400, 1)], 2)
    line = affine @ torch.linalg.lstsq(affine, y).solution
    assert (network(x) - y).square().mean() < (line - y).square().mean() / 2
    assert beta.std() > 0


def test_families_stay_in_one_fold_and_negatives_cross_them(families):
    pairs = open_pairs(families, Detector())
    parent, child = pairs.parent // 3, pairs.child // 3
    assert (pairs.parent % 3 == 0).all() and ((parent == child) == pairs.kin).all()
    fold_of = dict(zip(parent, pairs.fold, strict=True))
    assert [fold_of[family] for family in (*parent, *child)] == [*pairs.fold] * 2
    assert np.bincount(pairs.fold).tolist() == [24] * 5


def test_nothing_is_learned_from_the_test_fold_or_from_negatives(families, monkeypatch):
    pairs, recipe = open_pairs(families, Detector()), kinship.Recipe(centres=4)
    features, test = describe(pairs.crops, recipe)[:, :, :6], pairs.fold == 2
    fit, fitted = validation.fit, []

    def recording(recipe, features, pairs, chosen, between_steps):
        scorer = fit(recipe, features, pairs, chosen, between_steps)
        if (chosen == ~test).all():
            fitted.append(scorer.tensors())
        return scorer

    monkeypatch.setattr(validation, "fit", recording)
    before, changed = validation.cross_validate(recipe, features, pairs), features.clone()
    changed[np.concatenate([pairs.parent[test], pairs.child[test]])] += 1
    after = validation.cross_validate(recipe, changed, replace(pairs, kin=pairs.kin ^ test))
    assert (after.thresholds[test] == before.thresholds[test]).all()
    assert (after.scores[test] != before.scores[test]).all()
    validation.cross_validate(
        recipe, features, replace(pairs, child=np.where(pairs.kin, pairs.child, 0))
    )
    for other in fitted[1], fitted[2]:
        torch.testing.assert_close(other, fitted[0], rtol=0, atol=0)


def test_default_input_ignores_overall_colour():
    crops = synthetic_faces(2, 1, size=64).store.pixels // 4
    tinted = crops * np.uint8([1, 2, 3]) + np.uint8([60, 5, 20])
    recipe = kinship.RECIPES["default"]
    assert (describe(tinted, recipe) - describe(crops, recipe)).abs().mean() < 1e-3


@pytest.mark.parametrize("with_face_model", [False, True])
def test_train_and_verify(cli, families, finished_run, tmp_path, with_face_model):
    file, photo = tmp_path / "kin.safetensors", lambda index: families.with_name(f"{index}.png")
    extra = ["--face-model", finished_run] if with_face_model else []
    trained = cli("kinship", "train", families, "--out", file, *extra)
    kin, other = (cli("kinship", "verify", file, photo(0), photo(i), *extra) for i in (1, 4))
    assert (
        kin["kin"]
        and kin["score"] > other["score"]
        and kin["accuracy"] == trained["accuracy"] > 0.6
    )
    assert "proves no parentage" in cli(
        "kinship", "verify", file, photo(0), photo(1), *extra, text=True
    )
    cli("kinship", "train", families, "--out", file, fails="exists already")
    cli(
        "kinship",
        "verify",
        finished_run / "model.safetensors",
        photo(0),
        photo(1),
        fails="not an MLFF kinship model",
    )
    if with_face_model:
        cli("kinship", "verify", file, photo(0), photo(1), fails="needs the face model")


def test_eval_command(cli, families, tmp_path):
    result = cli("kinship", "eval", families, "--method=paper", "--plots", tmp_path)
    assert result["accuracy"] == result["methods"]["paper"]["by_relation"]["parent-child"]
    assert (tmp_path / "roc.png").exists()
    cli("kinship", "eval", tmp_path, fails="expected KinFaceW")
    (tmp_path / "few.csv").write_text(
        f"{families.with_name('0.png')},{families.with_name('1.png')}"
    )
    cli("kinship", "eval", tmp_path / "few.csv", fails="at least 10 families")


@pytest.mark.parametrize(("name", "count"), [("KinFaceW-I", 1066), ("KinFaceW-II", 2000)])
def test_official_folds_share_no_image(data, name, count):
    pairs = open_pairs(data / "kinfacew" / name, Detector())
    places = {
        *zip(pairs.parent, pairs.fold, strict=True),
        *zip(pairs.child, pairs.fold, strict=True),
    }
    assert len(pairs.kin) == 2 * pairs.kin.sum() == len(places) == count


def test_ub_kinface(data):
    pytest.importorskip("cv2")
    pairs = open_pairs(
        data / "ub-kinface", Detector(data / "yunet/face_detection_yunet_2023mar.onnx")
    )
    assert pairs.kin.sum() >= 390 and set(pairs.relation) == {"young parent", "old parent"}
    assert (pairs.crops[..., 0] == pairs.crops[..., 2]).all()

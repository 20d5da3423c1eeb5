from dataclasses import replace

import numpy as np
import pytest
import torch

import mlff
from mlff import kinship
from mlff.data.synthetic import synthetic_faces
from mlff.kinship.datasets import KinPairs
from mlff.kinship.features import describe
from mlff.kinship.levels import Levels, LevelScorer
from mlff.kinship.scorer import Scorer
from mlff.kinship.validation import cross_validate, recipe_for
from mlff.models.storage import save_tensors

pytest.importorskip("sklearn")

RECIPE = replace(recipe_for("default", "mlff", None), centres=16)
CROPS = synthetic_faces(6, 2, size=64).store.pixels


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr("mlff.kinship.rbfn.STEPS", 2)


def generated(count=100):
    """Parents and children who share four directions, and differ widely in four others."""
    generator = torch.Generator().manual_seed(0)
    shared = torch.randn(count, 1, 2, 4, generator=generator).repeat(2, 1, 1, 1)
    faces = torch.cat([shared, 3 * torch.randn(shared.shape, generator=generator)], 3)
    index = np.arange(count)
    parent, child = np.tile(index, 2), count + np.concatenate([index, np.roll(index, 5)])
    kin, relation = np.arange(2 * count) < count, np.full(2 * count, "parent-child")
    return faces, KinPairs(CROPS, "template", parent, child, kin, parent % 5, relation)


def test_the_folds_choose_settings_that_discount_what_kin_do_not_share():
    faces, pairs = generated()
    network, whitened, plain = (
        cross_validate(recipe_for(name, "mlff", None), Levels([faces]), pairs)
        for name in ("default", "default without network", "mean-removed cosine")
    )
    assert whitened.recipe.floor == 0.3 and network.recipe.share > 0
    a, b, c = (x.summary(pairs).accuracy for x in (network, whitened, plain))
    assert a > b > c + 0.1 and a > 0.85


def test_a_folds_labels_choose_nothing_for_it():
    faces, pairs = generated()
    test = pairs.fold == 2
    before, after = (
        cross_validate(RECIPE, Levels([faces]), x)
        for x in (pairs, replace(pairs, kin=pairs.kin ^ test))
    )
    assert (before.scores == after.scores)[test].all()
    assert (before.thresholds == after.thresholds)[test].all()
    assert (before.scores != after.scores)[~test].all()


def test_levels_count_alike_and_survive_saving():
    faces, _ = generated()
    levels = Levels([faces, 100 * faces[:, :, :1, :3]])
    parents, children, state = levels[:100], levels[100:], torch.get_rng_state()
    plain = LevelScorer.fit(replace(RECIPE, network=False, whitened=False), parents, children)
    each = [torch.cosine_similarity(*(x - x.mean(0)).flatten(1).chunk(2)) for x in levels.levels]
    torch.testing.assert_close(plain.cosines(parents, children)[0], sum(each) / 2)
    scorer = LevelScorer.fit(RECIPE, parents, children)
    loaded = LevelScorer.from_tensors(RECIPE, scorer.tensors())
    torch.testing.assert_close(loaded.cosines(children, parents), scorer.cosines(parents, children))
    assert torch.equal(torch.get_rng_state(), state)


def test_dlibs_levels_and_a_model_that_hides_its_maps(dlib_file, monkeypatch):
    model = mlff.load(dlib_file)
    levels = describe(CROPS[:2], RECIPE, model).levels
    assert [x.shape[2:] for x in levels] == [(64, 64), (64, 128), (16, 256), (4, 256), (1, 128)]
    monkeypatch.setattr(model, "maps", lambda crops: [])
    torch.testing.assert_close(describe(CROPS[:2], RECIPE, model).levels, levels[-1:])


def test_a_file_from_before_levels_scores_by_its_network_alone(finished_run, tmp_path):
    model, recipe = mlff.load(finished_run), kinship.Recipe("mlff", centres=4)
    features = describe(CROPS, recipe, model)
    scorer = Scorer.fit(recipe, features[::2], features[1::2])
    old = {k: v for k, v in vars(recipe).items() if k not in ("floor", "share", "tuned")}
    info = {"style": "template", "threshold": 0, "accuracy": 1, "face_model": model.fingerprint()}
    save_tensors(tmp_path / "kin", "kinship model", info | {"recipe": old}, scorer.tensors())
    score = kinship.load(tmp_path / "kin").verify(*CROPS[:2], face_model=model).score
    assert score == pytest.approx(scorer.cosines(features[:1], features[1:2])[1].item(), abs=1e-3)


def test_few_pairs_with_dlibs_silent_channels(data, dlib, tmp_path):
    """Many channels are 0 in all of so few faces."""
    faces = sorted(data.glob("kinfacew/KinFaceW-I/images/father-dau/*.jpg"))[:80]
    rows = (f"{a},{b}\n" for a, b in zip(faces[::2], faces[1::2], strict=True))
    (tmp_path / "kin.csv").write_text("".join(rows))
    model = kinship.train(tmp_path / "kin.csv", "default without network", face_model=dlib)
    assert model.accuracy > 0.6 and model.verify(*faces[:2], face_model=dlib).kin


def test_an_export_does_not_stand_in_for_a_model_with_maps(finished_run, families, monkeypatch):
    model = mlff.load(finished_run)
    trained = kinship.train(families, "mean-removed cosine", face_model=model)
    monkeypatch.setattr(model, "maps", lambda crops: [])
    with pytest.raises(mlff.MlffError, match="an ONNX export and its source"):
        trained.verify(*CROPS[:2], face_model=model)

import pickle
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mlff
from mlff.data.pairs import draw_pairs
from mlff.evaluation import metrics
from mlff.evaluation.identification import Identification

pytest.importorskip("sklearn")


def scored_pairs(seed, levels=1000):
    rng = np.random.default_rng(seed)
    same = np.arange(200) % 2 == 0
    return (rng.normal(same, 1) * levels).round() / levels, same, np.arange(200) // 20


@given(st.integers(0, 99), st.sampled_from([1, 3, 1000]))
def test_figures_match_plain_counting_even_with_ties(seed, levels):
    scores, same, folds = scored_pairs(seed, levels)
    result, gaps = metrics.verification(scores, same, folds), scores[same, None] - scores[~same]
    assert result["auc"] == pytest.approx(np.mean(gaps > 0) + np.mean(gaps == 0) / 2)
    allowed = [t for t in scores if np.mean(scores[~same] > t) <= 0.1]
    assert result["tar_at_far"]["0.1"] == pytest.approx(np.mean(scores[same] > min(allowed)))
    assert "0.001" not in result["tar_at_far"], "100 pairs cannot show that rate"
    best = max(np.mean((scores > t) == same) for t in scores)
    assert np.mean((scores > metrics.best_threshold(scores, same)) == same) == best


def test_equal_error_rate():
    scores, same = np.tile([1.0, 2, 3, 5, 4, 6, 7, 8], 2), np.tile(np.arange(8) > 3, 2)
    assert metrics.verification(scores, same, np.arange(16) // 8)["eer"] == 0.25


def test_a_folds_labels_do_not_move_its_threshold():
    scores, same, folds = scored_pairs(0)
    before, after = (metrics.verification(scores, x, folds) for x in (same, same ^ (folds == 3)))
    assert after["thresholds"][3] == before["thresholds"][3]
    assert after["accuracy"] < before["accuracy"]


def test_identification():
    # People 0 and 2 are enrolled, at 0° and 90°. Person 0's second probe is nearer to person 2.
    degrees = torch.tensor([0.0, 5, 60, *[20] * 2, *[200] * 8, 90, 125])
    labels = np.array([0, 0, 0, *[1] * 10, 2, 2])
    result = Identification.of(
        torch.stack([degrees.deg2rad().cos(), degrees.deg2rad().sin()], 1), labels
    )
    assert (result["gallery"], result["probes"], result["strangers"]) == (2, 3, 10)
    assert result["rank"] == {"1": 2 / 3, "5": 1, "10": 1}
    assert result["dir_at_far"] == {"0.1": 1 / 3}


def test_closed_set_leaves_out_training_photos(cli, run, people, tmp_path):
    result = cli("eval", run, shutil.copytree(people, tmp_path / "moved"))["closed_set"]
    assert result["photos"] == 14
    assert list(result["by_feature"])[-3:] == ["level 4", "fused", "decision fusion"]
    assert result["accuracy"] > 0.9
    assert "decision fusion" in cli("eval", run, people, text=True)
    cli("eval", run, people, "--task=open", fails="nothing to evaluate")


def test_unseen_people(cli, run, model, strangers, tmp_path):
    pytest.importorskip("matplotlib")
    result = cli("eval", run, strangers, "--plots", tmp_path / "plots")
    assert result["verification"]["overlap"] == "unseen people"
    faces = mlff.open_faces(strangers)
    pairs, templates = draw_pairs(faces), model.embed(faces.photos())
    scores = (templates[pairs.first] * templates[pairs.second]).sum(1)
    headline = result["verification"]["by_feature"]["weighted similarity"]
    auc = np.mean(scores[pairs.same, None] > scores[~pairs.same])
    assert headline["auc"] == pytest.approx(auc, abs=1e-3)
    assert result["accuracy"] == headline["accuracy"] > 0.5 + 3 * headline["standard_error"]
    assert sorted(path.name for path in (tmp_path / "plots").iterdir()) == [
        "roc.png",
        "scores.png",
        "weights.png",
    ]
    assert "rank 5" in cli("eval", run, strangers, text=True)


def test_bin_file_with_a_broken_image(model, strangers, tmp_path):
    images = [path.read_bytes() for path in sorted(strangers.glob("*/*"))]
    pairs = [(images[i], images[i if i % 2 else i + 40]) for i in range(40)] + [(b"", images[0])]
    content = [x for pair in pairs for x in pair], [i % 2 == 1 for i in range(41)]
    (tmp_path / "a.bin").write_bytes(pickle.dumps(content))
    result = mlff.evaluate(model, tmp_path / "a.bin")
    assert (result["accuracy"], result["unusable_images"], result["verification"]["pairs"]) == (
        1,
        1,
        40,
    )
    assert result["verification"]["overlap"] == "overlap unknown"


def test_real_pairs(cli, run, data):
    result = cli("eval", run, data / "lfw/faces", "--pairs", data / "lfw/pairsDevTest.txt")
    assert result["verification"]["pairs"] == 1000
    rows = [x.split() for x in (data / "lfw/pairsDevTest.txt").read_text().splitlines()[1:]]
    sides = [((x[0], x[1]), (x[0], x[2])) if len(x) == 3 else (x[:2], x[2:]) for x in rows]
    files = [data / f"lfw/faces/{x}/{x}_{int(n):04}.jpg" for pair in sides for x, n in pair]
    scores = mlff.load(run).embed(files).reshape(1000, 2, -1).prod(1).sum(1)
    auc = np.mean(scores[:500, None] > scores[500:])
    templates = list(result["verification"]["by_feature"].values())[-1]
    assert templates["auc"] == pytest.approx(auc, abs=1e-4) and auc > 0.5
    assert cli("eval", run, data / "small_lfw.bin")["verification"]["pairs"] == 10

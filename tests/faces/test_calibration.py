"""A promised false-accept rate is kept, however few people it was set on."""

import shutil

import numpy as np
import pytest

import mlff
from mlff.models.calibration import Calibration

from .support import TINY


def population(people, each, seed):
    """Templates of people who differ in few ways, so that some look alike."""
    rng = np.random.default_rng(seed)
    faces = rng.standard_normal((people, 1, 32)) * np.geomspace(1, 0.3, 32) + 0.1
    photos = (faces + 0.3 * rng.standard_normal((people, each, 32))).reshape(-1, 32)
    photos /= np.linalg.norm(photos, axis=1, keepdims=True)
    return photos.astype(np.float32), np.repeat(np.arange(people), each)


def fit(templates, labels, far=0.01):
    return Calibration.fit(templates @ templates.T, labels, far)


@pytest.mark.parametrize("people", [10, 15, 40, 150])
def test_rate_holds_for_verifying_and_identifying(people):
    scores = population(4000, 1, 1000)[0] @ population(200, 1, 1001)[0].T
    fits, best = [fit(*population(people, 4, seed)) for seed in range(40)], scores.max(1)
    for rates in (
        np.array([np.mean(scores > x.threshold()) for x in fits]),
        np.array([np.mean(best > x.threshold(200)) for x in fits]),
    ):
        assert np.mean(rates > 0.01) <= 0.05 and rates.max() < 0.02


def test_many_people_give_nearly_the_exact_threshold():
    calibration = fit(*population(1500, 1, 0))
    scores = population(1000, 1, 1)[0] @ population(1000, 1, 2)[0].T
    assert 0.008 < np.mean(scores > calibration.threshold()) < 0.01
    assert calibration.is_measured(10) and not calibration.is_measured(10**5)
    thresholds = [calibration.threshold(10**power) for power in range(12)]
    assert thresholds == sorted(thresholds) and thresholds[-1] < 1


def test_rate_holds_on_real_faces(data, tmp_path):
    faces = mlff.open_faces(data / "orl")
    mlff.train(faces.take(faces.labels < 10).compact(), tmp_path, **TINY | {"epochs": 8})
    others = faces.take(faces.labels >= 10).compact()
    templates, labels = mlff.load(tmp_path).embed(others.photos()), others.labels
    rates = []
    for seed in range(20):
        used = np.random.default_rng(seed).permutation(30)[labels] < 10
        threshold = fit(templates[used], labels[used]).threshold()
        scores = templates[~used] @ templates[~used].T
        rates.append(np.mean(scores[labels[~used, None] != labels[~used]] > threshold))
    assert np.mean(np.array(rates) > 0.01) <= 0.05


def test_few_people_get_a_fitted_tail_or_a_refusal(cli, run, strangers, tmp_path):
    for person in sorted(strangers.iterdir())[:9]:
        shutil.copytree(person, tmp_path / "nine" / person.name)
    cli("calibrate", run, tmp_path / "nine", "--far=0.1", fails="at least 10 people")
    assert mlff.load(run).calibration is None
    loose, strict = (cli("calibrate", run, strangers, f"--far={far}") for far in (0.01, 1e-4))
    assert "20 people are too few to show a rate of 0.0001" in cli.messages
    assert not strict["measured"] and loose["threshold"] < strict["threshold"] < 1
    assert mlff.load(run).calibration.threshold() == strict["threshold"]

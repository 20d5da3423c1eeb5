"""Files of every released format version must go on working. Never regenerate the archive.

It holds a run on generated identities, with large tensors made periodic so that they compress.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import mlff
from mlff import kinship
from mlff.data.synthetic import synthetic_faces

RAMP = (np.arange(64 * 64 * 3) * 7 % 251).astype(np.uint8).reshape(64, 64, 3)


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("version1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path, json.loads((tmp_path / "expected.json").read_text())


def test_model_and_gallery(stored):
    folder, expected = stored
    model = mlff.load(folder / "model.safetensors", device="cpu")
    np.testing.assert_allclose(model.embed(RAMP)[0], expected["template"], atol=1e-4)
    assert model.calibration.threshold(50) == pytest.approx(expected["threshold"])
    assert mlff.Gallery(folder / "gallery.db", model).identify(RAMP)[0].person == "ramp"


def test_checkpoint(stored):
    assert (
        mlff.train(synthetic_faces(7, 8), stored[0] / "run", resume=True)["resumed_from_step"] == 3
    )


def test_kinship_model(stored):
    pytest.importorskip("skimage")
    folder, expected = stored
    score = kinship.load(folder / "kinship.safetensors").verify(RAMP, RAMP[::-1]).score
    assert score == pytest.approx(expected["kinship"], abs=1e-3)

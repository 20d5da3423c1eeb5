"""Files of every released format version must go on working. Never regenerate an archive.

Each holds a run on generated identities, with large tensors made periodic so that they compress.
"""

import hashlib
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import mlff
from mlff import kinship
from mlff.data.content import Origin
from mlff.data.synthetic import synthetic_faces
from mlff.training.split import SplitRecord

from .support import random_templates

RAMP = (np.arange(64 * 64 * 3) * 7 % 251).astype(np.uint8).reshape(64, 64, 3)
CHECKPOINT = "run/checkpoints/step-000000000003"


def unpack(version, folder):
    with tarfile.open(Path(__file__).with_name(f"version{version}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=[1, 2])
def stored(request, tmp_path):
    return unpack(request.param, tmp_path), json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture
def version1(tmp_path):
    return unpack(1, tmp_path / "stored")


def test_model_and_gallery(stored):
    folder, expected = stored
    for _ in range(2):  # as they are, and after this release has written them
        model = mlff.load(folder / "model.safetensors", device="cpu")
        np.testing.assert_allclose(model.embed(RAMP)[0], expected["template"], atol=1e-4)
        assert model.calibration.threshold(50) == pytest.approx(expected["threshold"])
        gallery = mlff.Gallery(folder / "gallery.db", model)
        before = gallery.people()
        assert gallery.identify(RAMP)[0].person == "ramp"
        assert gallery.enroll("RAMP", RAMP) == 0 and gallery.people() == before
        model.save(folder / "model.safetensors")


def test_checkpoint(stored):
    result = mlff.train(synthetic_faces(7, 8), stored[0] / "run", resume=True)
    assert (result.resumed_from_step, result.training_photos) == (3, 42)
    assert 'precision = "float32"\n' in (stored[0] / "run/config.toml").read_text().splitlines(True)


def test_kinship_model(stored):
    pytest.importorskip("skimage")
    folder, expected = stored
    score = kinship.load(folder / "kinship.safetensors").verify(RAMP, RAMP[::-1]).score
    assert score == pytest.approx(expected["kinship"], abs=1e-3)


def test_version_1_gallery_with_two_spellings(version1):
    model, path = mlff.load(version1 / "model.safetensors"), version1 / "gallery.db"
    before, templates = mlff.Gallery(path).people(), random_templates(2)
    with closing(sqlite3.connect(path)) as database, database:
        for name, x in zip(["Jos\xe9", "Jose\u0301"], templates, strict=True):
            database.execute("INSERT INTO templates VALUES (?, ?, ?)", [name, b"", x.tobytes()])
    gallery, content = mlff.Gallery(path, model), path.read_bytes()
    assert gallery.people() == before | {"Jos\xe9": 2}
    assert [x.candidates[0][0] for x in gallery.match(templates)] == ["Jos\xe9"] * 2
    assert path.read_bytes() == content, "reading changes nothing"
    assert gallery.remove("Jose\u0301") == 2 and gallery.people() == before
    assert b"Jos" not in path.read_bytes()


def version1_digests(faces):
    names = (
        f"{x.parent.name}/{x.name}/{x.stat().st_size}" for x in map(Path, map(str, faces.photos()))
    )
    return b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)


def test_version_1_model_says_when_it_cannot_tell(cli, version1, people, strangers, tmp_path):
    pytest.importorskip("sklearn")
    file = version1 / "model.safetensors"
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    digests = version1_digests(mlff.open_faces(people).split(0.25, 0)[0])
    photos = torch.frombuffer(bytearray(digests), dtype=torch.int64)
    save_file(
        {k: x.clone() for k, x in load_file(file).items()} | {"photos": photos}, file, metadata
    )
    renamed = shutil.copytree(people, tmp_path / "renamed")
    for path in list(renamed.glob("*/*")):
        path.rename(path.with_stem(f"x{path.stem}"))
    for _ in range(2):  # calibrating writes it as version 2
        assert "on 14 photos that were not trained on" in cli("eval", file, people, text=True)
        assert "on 56 photos (overlap unknown)" in cli("eval", file, renamed, text=True)
        assert cli("eval", file, strangers)["verification"]["overlap"] == "overlap unknown"
        assert cli("calibrate", file, strangers)["overlap"] == "overlap unknown"


def change_progress(folder, **changes):
    file = folder / CHECKPOINT / "progress.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_version_1_run_keeps_the_split_that_it_began_with(version1, people, tmp_path):
    """It had copies on both sides, two spellings as two people, and a photo that it left out."""
    folder, run = shutil.copytree(people, tmp_path / "people"), version1 / "run"
    first, *others = sorted((folder / "synthetic-0-001").iterdir())
    for path in others:
        shutil.copy(first, path)
    faces = mlff.open_faces(folder)
    held = faces.held_out(0.25, 0, None)
    spelling = (folder / "synthetic-0-006").rename(folder / "synthetic-0-005_")
    faces.store.paths[-8:] = [spelling / path.name for path in faces.store.paths[-8:]]
    change_progress(version1, data=hashlib.sha256(version1_digests(faces.take(~held))).hexdigest())
    Image.fromarray(RAMP).save(spelling / "odd.png", exif=b"Exif\0\0" + bytes(40))
    for step in 3, 6:
        result = mlff.train(folder, run, resume=True)
        assert (result.resumed_from_step, result.people, result.held_out_photos) == (step, 7, 12)
    assert (SplitRecord.load(run / "checkpoints/split.safetensors").held == held).all()


def test_version_1_run_resumes_after_its_crops_are_aligned_again(version1, people, tmp_path):
    folder = shutil.copytree(people, tmp_path / "crops")
    digests = version1_digests(mlff.open_faces(folder).split(0.25, 0)[0])
    change_progress(version1, data=hashlib.sha256(digests).hexdigest())
    for number, path in enumerate(sorted(folder.glob("*/*")), 1):
        Image.fromarray(mlff.read_image(path)).save(path, pnginfo=Origin(number, -7).chunk())
    result = mlff.train(folder, version1 / "run", resume=True)
    assert (result.resumed_from_step, result.held_out_photos) == (3, 14)


def test_damaged_version_1_checkpoint(version1):
    (shard,) = (version1 / CHECKPOINT).glob("*.safetensors")
    whole = shard.read_bytes()
    for content in bytes(99) + whole[99:], whole[: len(whole) // 2].ljust(len(whole), b"\0"):
        shard.write_bytes(content)
        with pytest.raises(mlff.MlffError, match="damaged"):
            mlff.train(synthetic_faces(7, 8), version1 / "run", resume=True)


def test_version_1_checkpoint_of_two_ranks(version1, tmp_path):
    whole = unpack(1, tmp_path / "whole")
    (shard,) = (version1 / CHECKPOINT).glob("*.safetensors")
    tensors = {name: x.clone() for name, x in load_file(shard).items()}
    rows = {
        name: tensors.pop(name)
        for name in ("classes.weight", "classes.exp_avg", "classes.exp_avg_sq")
    }
    files = {}
    for rank, first in enumerate((0, 4)):
        part = dict(list(tensors.items())[rank::2]) | {
            name: x[first : first + 4] for name, x in rows.items()
        }
        places = {
            name: {"saved_offsets": [first, 0] if name in rows else [0] * x.ndim}
            for name, x in part.items()
        }
        save_file(
            part,
            file := shard.with_stem(f"shard-{rank}"),
            {"DCP_SHARDING_INFO": json.dumps(places)},
        )
        files[file.name] = file.stat().st_size
    shard.unlink()
    change_progress(version1, files=files)
    for folder in version1, whole:
        mlff.train(synthetic_faces(7, 8), folder / "run", resume=True, threads=1)
    assert torch.equal(*(mlff.load(folder / "run").class_weight for folder in (version1, whole)))


def test_version_3_gallery_and_version_1_calibration_file(tmp_path, dlib_file):
    """Both are for models that others hold: version 2's, and dlib's."""
    folder = unpack(3, unpack(2, tmp_path))
    gallery = mlff.Gallery(folder / "gallery.db", mlff.load(folder / "model.safetensors"))
    assert gallery.identify(RAMP[::-1])[0].person == "turned"
    assert np.isfinite(gallery.index().qualities).sum() == 1
    (folder / "dlib.dat").symlink_to(dlib_file)
    assert mlff.load(folder / "dlib.dat").calibration.threshold() == pytest.approx(0.95)

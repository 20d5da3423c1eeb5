"""Who and what a gallery counts as the same, and what its work costs."""

import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import mlff
import mlff_kernels as mk
from mlff.recognition import search

from .support import random_templates


def test_every_spelling_is_one_person_and_is_erased(cli, run, strangers, tmp_path):
    spellings, gallery = ["Jos\xe9", "Jose\u0301", "JOS\xc9", "Bo"], tmp_path / "a.db"
    for name, person in zip(spellings, sorted(strangers.iterdir()), strict=False):
        shutil.copytree(person, tmp_path / "people" / name)
    cli("enroll", run, gallery, "--people", tmp_path / "people")
    assert cli("enroll", run, gallery, "--list")["people"] == {"Bo": 4, "JOS\xc9": 12}
    assert cli("enroll", run, gallery, "--remove", "Jos\xe9") == {"removed": 12}
    found = cli("identify", run, gallery, tmp_path / "people")["photos"].values()
    assert {name for x in found for name, _ in x["candidates"]} == {"Bo"}
    assert b"jos" not in gallery.read_bytes().lower()


def test_a_photo_is_enrolled_once(model, strangers, tmp_path, caplog):
    gallery, photos = mlff.Gallery(tmp_path / "a.db", model), sorted(strangers.glob("*/*"))
    assert gallery.enroll("Al", photos[0]) == 1
    assert (
        gallery.enroll("al", [*photos[:30], Image.open(photos[1]), mlff.read_image(photos[2])])
        == 29
    )
    assert gallery.add(["Al"], model.embed(photos[5]) + np.float32(1e-7)) == 0
    assert not caplog.text.count("also enrolled")
    assert gallery.enroll("Bo", photos[:2]) == 2
    assert "2 photos of Bo are also enrolled as Al" in caplog.text


def test_a_photo_is_no_name(cli, run, model, strangers, tmp_path):
    photos, folders = sorted(strangers.glob("*/*"))[:2], sorted(strangers.iterdir())[:2]
    for arguments in photos, folders, ["a.jpg"]:
        cli("enroll", run, tmp_path / "a.db", "--add", *arguments, fails="expected a name before")
    with pytest.raises(mlff.MlffError, match="expected a name before"):
        mlff.Gallery(tmp_path / "a.db", model).enroll(*photos)
    assert not (tmp_path / "a.db").exists()


def test_names_that_are_not_utf8(cli, people, strangers, tmp_path):
    odd = os.fsdecode(b"Jos\xe9")
    folder, run, gallery = tmp_path / odd, tmp_path / f"run{odd}", tmp_path / f"{odd}.db"
    min(shutil.copytree(people, folder).iterdir()).rename(folder / odd)
    min((folder / odd).iterdir()).rename(photo := folder / odd / f"{odd}.png")
    (folder / "people.txt").write_text("Jos\\xe9\nsynthetic-0-001\n")
    options = "--size=16", "--epochs=1", "--people", folder / "people.txt"
    assert cli("train", folder, "--out", run, *options)["people"] == 2
    assert cli("train", folder, "--out", run, "--resume", *options)["resumed_from_step"] == 1
    cli("enroll", run, gallery, "--people", folder)
    assert "Jos\\xe9 1.000" in cli("identify", run, gallery, photo, text=True)
    assert cli("enroll", run, gallery, "--remove", odd) == {"removed": 8}
    cli("embed", run, photo, "--out", tmp_path / f"{odd}.npz")
    assert np.load(tmp_path / f"{odd}.npz")["paths"].tolist() == [str(photo)]


def test_python_warns_as_the_command_does(model, strangers, tmp_path, caplog):
    gallery, photo = mlff.Gallery(tmp_path / "a.db", model), next(strangers.glob("*/*"))
    gallery.enroll("Al", photo)
    assert gallery.identify(photo)[0].person is None and "no threshold yet" in caplog.text
    mlff.calibrate(model, strangers, 0.01)
    assert gallery.identify(photo)[0].person == "Al" and "is extrapolated" in caplog.text


def test_damaged_template(model, tmp_path):
    mlff.Gallery(path := tmp_path / "a.db", model).add(["Al", "Bo"], random_templates(2))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE templates SET vector = zeroblob(640) WHERE person = 'Bo'")
    with pytest.raises(mlff.MlffError, match="a template of 'Bo' is damaged"):
        mlff.Gallery(path, model).match(random_templates(1))


def test_one_enrolment_costs_the_same_in_any_gallery(model, tmp_path, monkeypatch):
    """The cost is counted in SQLite's own instructions, which repeat exactly."""
    connect, work = sqlite3.connect, []

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: work.append(1), 1)
        return connection

    def cost(size):
        gallery, new = mlff.Gallery(tmp_path / f"{size}.db", model), random_templates(1, seed=1)
        gallery.add([f"person {i}" for i in range(size)], random_templates(size))
        gallery.match(new)
        work.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            mlff.Gallery(gallery.path, model).add(["Al"], new)
            assert gallery.match(new)[0].candidates[0][0] == "Al"
        return len(work)

    assert cost(5000) == cost(50) > 0


def test_a_reader_sees_removals_and_later_additions(model, tmp_path):
    reader, writer = (mlff.Gallery(tmp_path / "a.db", model) for _ in range(2))
    templates = random_templates(3)
    writer.add(["Al", "Bo"], templates[:2])
    reader.match(templates)
    writer.remove("Bo")
    writer.add(["Cy"], templates[2:])
    assert {name for name, _ in reader.match(templates)[0].candidates} == {"Al", "Cy"}


def test_one_persons_many_templates_do_not_widen_the_search(model, tmp_path, monkeypatch):
    templates, owners = random_templates(2500), np.maximum(np.arange(2500) - 499, 0)
    templates[:500] = templates[0] + 0.3 * templates[:500]
    templates /= np.linalg.norm(templates, axis=1, keepdims=True)
    gallery = mlff.Gallery(tmp_path / "a.db", model)
    gallery.add(list(map(str, owners)), templates)
    top_classes, widths = mk.top_classes, []
    monkeypatch.setattr(mk, "top_classes", lambda *x: widths.append(x[2]) or top_classes(*x))
    monkeypatch.setattr(search, "BLOCK_SCORES", 10_000)
    queries = templates[490:510]
    scores = queries @ templates.T
    best = np.hstack([scores[:, :500].max(1, keepdims=True), scores[:, 500:]])
    for identity, row in zip(gallery.match(queries, 5), best, strict=True):
        people, found = zip(*identity.candidates, strict=True)
        assert list(map(int, people)) == np.argsort(-row)[:5].tolist()
        np.testing.assert_allclose(found, np.sort(row)[::-1][:5], atol=1e-6)
    assert widths == [33]

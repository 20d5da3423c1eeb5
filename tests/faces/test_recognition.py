import logging
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import mlff

from .support import TINY, random_templates


def test_no_match_until_calibrated(cli, run, people, strangers, tmp_path):
    photo, gallery = next(strangers.glob("*/*")), tmp_path / "gallery.db"
    assert cli("verify", run, photo, photo) == {
        "similarity": pytest.approx(1),
        "threshold": None,
        "match": False,
    }
    assert "mlff calibrate" in cli.messages
    cli("enroll", run, gallery, "--add", "Ann", photo)
    assert cli("identify", run, gallery, photo)["photos"][str(photo)]["person"] is None
    cli("calibrate", run, people, fails="people the model was not trained on")
    cli("calibrate", run, strangers, "--far=0.01")
    assert cli("verify", run, photo, photo, text=True).endswith(": match\n")
    shown = cli("identify", run, gallery, photo)["photos"][str(photo)]["threshold"]
    assert (
        cli("identify", run, gallery, photo, text=True)
        == f"{photo}: Ann  (Ann 1.000; threshold {shown:.3f})\n"
    )


def test_embed_command(cli, run, model, people, tmp_path):
    result = cli("embed", run, people, tmp_path / "gone.jpg", "--out", tmp_path / "a.npz")
    assert (result["templates"], list(result["failed"])) == (56, [str(tmp_path / "gone.jpg")])
    saved = np.load(tmp_path / "a.npz")
    np.testing.assert_allclose(saved["templates"], model.embed(saved["paths"].tolist()), atol=1e-4)
    cli("embed", run, people, "--out", run / "model.safetensors", fails="ends in .npz")


def test_gallery_commands(cli, run, strangers, tmp_path):
    gallery, name = tmp_path / "gallery.db", "O'Neil\"); DROP TABLE templates; -- 张"
    cli("enroll", run, gallery, "--list", fails="no such gallery")
    assert cli("enroll", run, gallery, "--people", strangers) == {"added": 80}
    assert cli("enroll", run, gallery, "--people", strangers) == {"added": 0}
    cli("enroll", run, gallery, "--add", name, min(strangers.iterdir()))
    cli(
        "enroll",
        run,
        gallery,
        "--add",
        "Bo",
        min(strangers.iterdir()),
        "gone.jpg",
        fails="gone.jpg",
    )
    people = cli("enroll", run, gallery, "--list")["people"]
    assert (len(people), people[name], gallery.stat().st_mode & 0o077) == (21, 4, 0)
    assert cli("enroll", run, gallery, "--remove", name) == {"removed": 4}
    cli("enroll", run, gallery, "--remove", name, fails="is not enrolled")
    cli("enroll", run, run / "model.safetensors", "--people", strangers, fails="not a database")


def test_removal_erases_the_bytes(model, tmp_path):
    gallery, templates = mlff.Gallery(tmp_path / "a.db", model), random_templates(600)
    gallery.add([f"person-{i % 3}" for i in range(600)], templates)
    assert gallery.match(templates[1:2])[0].candidates[0][0] == "person-1"
    mlff.Gallery(gallery.path).remove("person-1")
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"person-1" not in content and not any(
        x[:8].tobytes() in content for x in templates[1::3]
    )
    assert templates[0, :8].tobytes() in content
    assert {name for name, _ in gallery.match(templates[1:2])[0].candidates} == {
        "person-0",
        "person-2",
    }


def test_stale_and_foreign_galleries(model, tmp_path):
    mlff.Gallery(tmp_path / "a.db", model).add(["Al"], random_templates(1))
    model.aligned = True
    with pytest.raises(mlff.MlffError, match="made with another model or preprocessing"):
        mlff.Gallery(tmp_path / "a.db", model).match(random_templates(1))
    sqlite3.connect(tmp_path / "a.db").execute("PRAGMA user_version = 4").connection.close()
    with pytest.raises(mlff.MlffError, match="needs a newer MLFF"):
        mlff.Gallery(tmp_path / "a.db").people()
    sqlite3.connect(tmp_path / "b.db").execute("CREATE TABLE other (x)").connection.close()
    with pytest.raises(mlff.MlffError, match="not an MLFF gallery"):
        mlff.Gallery(tmp_path / "b.db", model).add(["Al"], random_templates(1))


def test_writers_at_once(model, tmp_path):
    def enroll(seed):
        return mlff.Gallery(tmp_path / "a.db", model).add(
            [str(seed)] * 50, random_templates(50, seed=seed)
        )

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(enroll, range(12))) == 600
    assert list(mlff.Gallery(tmp_path / "a.db").people().values()) == [50] * 12


@pytest.mark.filterwarnings("ignore:.*fork")
def test_writer_killed_halfway(model, tmp_path):
    gallery = mlff.Gallery(tmp_path / "a.db", model)
    gallery.add(["Al"], random_templates(1))
    size, many = gallery.path.stat().st_size, random_templates(100_000)
    writer = torch.multiprocessing.get_context("fork").Process(
        target=gallery.add, args=(["Bo"] * len(many), many)
    )
    writer.start()
    while gallery.path.stat().st_size == size:
        assert writer.is_alive()
    writer.kill()
    writer.join()
    assert gallery.people() == {"Al": 1}


@pytest.mark.parametrize("top", [1, 9, 900])
def test_matching_is_exact_even_under_autocast(model, tmp_path, top):
    queries, templates = random_templates(40, seed=1), random_templates(700)
    gallery = mlff.Gallery(tmp_path / "gallery.db", model)
    gallery.add([f"person {i // 7}" for i in range(700)], templates)
    best = (queries.astype(float) @ templates.T).reshape(40, 100, 7).max(2)
    with torch.autocast("cpu"):
        identities = gallery.match(queries, top)
    for identity, scores in zip(identities, best, strict=True):
        names, found = zip(*identity.candidates, strict=True)
        assert names == tuple(f"person {i}" for i in np.argsort(-scores)[:top])
        np.testing.assert_allclose(found, np.sort(scores)[::-1][:top], atol=1e-6)


def test_export(cli, people, tmp_path, monkeypatch):
    """At this size the first level's last cells overhang its map, which runtimes treat unalike."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    mlff.train(people, run := tmp_path / "run", **TINY | {"size": 34})
    earlier = onnx.helper.make_model(onnx.helper.make_graph([], "earlier", [], []))
    onnx.helper.set_model_props(
        earlier, dict.fromkeys(["size", "aligned", "threshold", "model"], "")
    )
    (file := tmp_path / os.fsdecode(b"\xe9/model.onnx")).parent.mkdir()
    file.write_bytes(earlier.SerializeToString())
    session, opted_out, level = runtime.InferenceSession, [], logging.getLogger("torch.onnx").level

    def recording(*arguments, **options):
        opted_out.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
        return session(*arguments, **options)

    monkeypatch.setattr(runtime, "InferenceSession", recording)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    cli("export", run, "--out", file)
    assert opted_out == ["1"] and "ORT_DISABLE_TELEMETRY" not in os.environ
    assert logging.getLogger("torch.onnx").level == level
    assert list(file.parent.iterdir()) == [file] and b"network.py" not in file.read_bytes()
    nodes = onnx.load_from_string(file.read_bytes()).graph.node
    assert {node.domain for node in nodes} == {""}
    assert {x.i for node in nodes for x in node.attribute if x.name == "count_include_pad"} == {0}
    pixels = np.random.default_rng(1).integers(256, size=(11, 34, 34, 3), dtype=np.uint8)
    (found,) = session(file.read_bytes()).run(None, {"pixels": pixels})
    np.testing.assert_allclose(found, mlff.load(run).embed(pixels), atol=1e-4)

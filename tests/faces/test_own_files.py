"""We replace only what we wrote, keep it private, and notice when it is damaged."""

import json
import os

import numpy as np
import pytest
from PIL import Image

import mlff

from .support import TINY, flags


@pytest.mark.parametrize("name", ["config.toml", "metrics.json", "checkpoints/step-5/a.pt"])
@pytest.mark.parametrize("resume", [[], ["--resume"]])
def test_training_into_someones_folder(cli, people, tmp_path, name, resume):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("seed = 3\n")
    cli("train", people, "--out", tmp_path, *flags(), *resume, fails="not from an MLFF run")
    assert (tmp_path / name).read_text() == "seed = 3\n"


def test_resuming_without_metrics_keeps_the_calibration(cli, people, strangers, run):
    cli("calibrate", run, strangers, "--far=0.01")
    model, metrics = (
        (run / "model.safetensors").read_bytes(),
        json.loads((run / "metrics.json").read_text()),
    )
    (run / "metrics.json").unlink()
    assert cli("train", people, "--out", run, "--resume")["by_feature"] == metrics["by_feature"]
    assert (run / "model.safetensors").read_bytes() == model


def test_embedding_onto_another_file(cli, run, people, tmp_path):
    np.savez(file := tmp_path / "a.npz", results=[1])
    cli("embed", run, people, "--out", file, fails="not an MLFF templates file")
    assert list(np.load(file)) == ["results"]
    for _ in range(2):
        assert cli("embed", run, people, "--out", tmp_path / "b.npz")["templates"] == 56


def test_exporting_onto_another_file(model, tmp_path):
    onnx = pytest.importorskip("onnx")
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph([], "theirs", [], [])), tmp_path / "a.onnx"
    )
    with pytest.raises(mlff.MlffError, match="not an MLFF export"):
        mlff.export_onnx(model, tmp_path / "a.onnx")
    assert onnx.load(tmp_path / "a.onnx").graph.name == "theirs"


def test_saving_a_model_onto_another_file(model, run, tmp_path):
    (tmp_path / "notes").write_text("notes")
    for path in tmp_path / "notes", run / "checkpoints/split.safetensors":
        before = path.read_bytes()
        with pytest.raises(mlff.MlffError, match="not an MLFF face model"):
            model.save(path)
        assert path.read_bytes() == before


def test_plotting_onto_another_picture(cli, run, people, tmp_path):
    pytest.importorskip("matplotlib")
    for _ in range(2):
        cli("eval", run, people, "--plots", tmp_path)
    Image.new("L", (1, 1)).save(tmp_path / "weights.png")
    cli("eval", run, people, "--plots", tmp_path, fails="not an MLFF plot")


def test_biometric_files_are_private(cli, people, tmp_path):
    before = os.umask(0)
    try:
        mlff.train(people, tmp_path, **TINY)
        cli("embed", tmp_path, people, "--out", tmp_path / "a.npz")
        cli("enroll", tmp_path, tmp_path / "a.db", "--people", people)
    finally:
        os.umask(before)
    files = [x for x in tmp_path.rglob("*") if x.suffix in (".safetensors", ".npz", ".db")]
    assert len(files) >= 6 and not any(path.stat().st_mode & 0o077 for path in files)


@pytest.mark.parametrize("where", [0.2, 0.6, 0.99])
def test_one_changed_bit_in_a_model(run, where):
    content = bytearray((run / "model.safetensors").read_bytes())
    content[int(where * len(content))] ^= 1
    (run / "model.safetensors").write_bytes(content)
    with pytest.raises(mlff.MlffError, match="does not match its checksum"):
        mlff.load(run)

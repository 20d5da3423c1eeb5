"""Installing and running without a compiler, and without what only Linux has."""

import importlib.metadata
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mlff
import mlff_kernels
from mlff.data import loading
from mlff.data.synthetic import synthetic_faces
from mlff.training.folder import RunFolder

from .faces.support import flags

ROOT = Path(__file__).parents[1]
UNBUILT = (
    "import sys; sys.modules['mlff_kernels._cpu'] = sys.modules['mlff_kernels._cuda'] = None\n"
)
REMEDY = r"not built in .*mlff_kernels; install g\+\+ or clang .* install mlff again"


def python(*arguments, cwd=ROOT, **environment):
    ours = {"PYTHONPATH": str(ROOT), "TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | ours | {"OMP_NUM_THREADS": "1"} | environment,
        capture_output=True,
        encoding="cp1252",
        errors="replace",
    )


def test_version_needs_no_pytorch():
    version = importlib.metadata.version("mlff")
    result = python("-X", "importtime", "-m", "mlff", "--version")
    assert (result.returncode, result.stdout) == (0, f"mlff {version}\n")
    assert "mlff.cli" in result.stderr and "torch" not in result.stderr
    assert mlff.__version__ == mlff_kernels.__version__ == version


def test_without_native_kernels_the_torch_back_end_serves_and_says_why():
    result = python(
        "-c",
        f"{UNBUILT}import torch, mlff_kernels as mk, mlff_kernels.__main__ as check\n"
        "assert check.main() == 0\n"
        "assert check.worst_error('auto', torch.device('cpu'), torch.float32) < 1e-4\n"
        "mk.top_classes(torch.eye(2), torch.eye(2), 1, backend='cpu')",
        MLFF_CPU_ISA="portable",
    )
    assert re.search(f"no cpu back end: .*{REMEDY}", result.stdout), result
    assert re.findall(r"cpu +(\w+) .* ok", result.stdout) == ["torch", "reference"] * 3
    assert '"auto" is the torch back end' in result.stdout
    assert re.search(f"ValueError: backend 'cpu' cannot serve .*{REMEDY}", result.stderr)


def test_without_native_kernels_the_demo_runs_and_says_why():
    result = python("-c", f"{UNBUILT}from mlff.cli import main; main(['demo', '--json'])")
    assert re.search(f"torch back end serves, since .*{REMEDY}", result.stderr), result
    figures = json.loads(result.stdout)
    assert figures["backend"] == "torch" and figures["accuracy"] > 0.9


@pytest.fixture
def build(tmp_path):
    """Runs setup.py, with scripts of these names and contents as the only programs on the path."""
    pytest.importorskip("pybind11")
    source, programs = tmp_path / "source", tmp_path / "bin"
    shutil.copytree(ROOT / "csrc", source / "csrc")
    shutil.copy(ROOT / "setup.py", source)
    programs.mkdir()

    def run(scripts, platform="linux", **environment):
        for name, script in scripts.items():
            (programs / name).write_text(f"#!/bin/sh\n{script}\n")
            (programs / name).chmod(0o755)
        code = (
            "import runpy, sys, sysconfig, pybind11.setup_helpers\n"
            "sysconfig.get_config_vars()['CXX'] = 'g++'\n"
            "import shutil, unittest.mock; shutil._winapi = unittest.mock.Mock()\n"
            f"sys.platform = {platform!r}; runpy.run_path('setup.py')"
        )
        environment = {"PATH": str(programs), "CXX": "", "MLFF_NATIVE": ""} | environment
        return python("-c", code, "build_ext", cwd=source, **environment)

    return run


FAILS = "echo broken ${0##*/} >&2; exit 1"


@pytest.mark.parametrize(
    ("scripts", "options"),
    [
        ({}, {}),
        ({"nvcc": FAILS, "gcc": FAILS}, {}),
        ({"g++": FAILS}, {"CXX": "absent"}),
        ({"g++": FAILS}, {"MLFF_NATIVE": "0"}),
        ({"clang++": FAILS}, {"platform": "darwin"}),
        ({"g++": FAILS}, {"platform": "win32"}),
    ],
    ids=["nothing", "only C", "named and absent", "declined", "macOS", "Windows"],
)
def test_the_build_leaves_out_what_it_cannot_make(build, scripts, options):
    result = build(scripts, **options)
    assert result.returncode == 0 and "broken" not in result.stderr, result


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_compiler_that_fails_is_an_error(build, compiler):
    result = build({compiler: FAILS})
    assert result.returncode == 1
    assert f"broken {compiler}" in result.stderr and "set MLFF_NATIVE=0" in result.stderr


def test_commands_under_the_limits_of_windows(tmp_path):
    faces = synthetic_faces(12, 4, size=64)
    for index, label in enumerate(faces.labels):
        (folder := tmp_path / f"people/Łukasz {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(faces.read(index)).save(folder / f"{index % 4}.png")
    faces = synthetic_faces(20, 4, seed=1)
    for index, label in enumerate(faces.labels):
        (folder := tmp_path / f"strangers/李 {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(faces.read(index)).save(folder / f"{index}.png")
    run, photo = "run\u202fł", "'people/Łukasz 3/0.png'"
    train = f"train people --out {run} --checkpoint-seconds=0 --raw"
    commands = [
        *(f"{name} --help" for name in ("", "train", "eval", "kinship")),
        f"{train} {' '.join(flags(workers=2, epochs=2))}",
        f"{train} --resume --epochs=3",
        f"calibrate {run} strangers",
        f"embed {run} people --out templates.npz",
        f"embed {run} people --out templates.npz",
        f"enroll {run} people.db --people people",
        f"identify {run} people.db {photo}",
        f"verify {run} {photo} {photo}",
        *[f"eval {run} strangers --errors errors"] * 2 * bool(find_spec("sklearn")),
        *[f"export {run} --out model.onnx"] * bool(find_spec("onnxscript")),
    ]
    result = python("-m", "tests.as_windows", *commands, cwd=tmp_path, PYTHONIOENCODING="cp1252")
    assert result.returncode == 0, result.stderr
    assert r"0.png: \u0141ukasz 3" in result.stdout
    folder = tmp_path / run
    assert json.loads((folder / "metrics.json").read_text())["backend"] == "torch"
    model = mlff.load(folder, device="cpu")
    with np.load(tmp_path / "templates.npz") as file:
        ours = model.embed([tmp_path / x for x in file["paths"]])
        assert (ours * file["templates"]).sum(1).min() > 0.999
    assert model.calibration.people == 20


def test_threads_stream_the_batches_that_processes_do(monkeypatch):
    monkeypatch.setattr(loading, "CACHE_BYTES", 0)
    faces, batches = synthetic_faces(5, 4), np.array_split(np.arange(20)[::-1], 7)
    loader = loading.Loader(faces, 16, workers=2)
    forked = list(loader.batches(faces, batches))
    monkeypatch.setattr(loading, "CAN_FORK", False)
    monkeypatch.delattr(os, "fork")
    assert [len(pixels) for pixels, _ in forked] == list(map(len, batches))
    torch.testing.assert_close(list(loader.batches(faces, iter(batches))), forked, rtol=0, atol=0)


HOLDER = """
import os, sys, pathlib, mlff
from mlff.training.folder import RunFolder

with RunFolder(pathlib.Path(sys.argv[1])).claimed(mlff.Settings(), resume=False):
    if not os.fork():
        print(flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def test_a_run_is_locked_until_it_is_killed_though_its_loaders_live(tmp_path):
    command, pipe = [sys.executable, "-c", HOLDER, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout.readline()
        with pytest.raises(mlff.MlffError, match="another process is training into this folder"):
            RunFolder(tmp_path).claimed(mlff.Settings(), resume=True).__enter__()
        holder.kill()
        assert holder.wait() == -signal.SIGKILL
        with RunFolder(tmp_path).claimed(mlff.Settings(), resume=True):
            assert RunFolder(tmp_path).config.exists()


def test_a_command_that_loaded_triton_ends_quietly():
    pytest.importorskip("triton")
    result = python("-c", "from mlff.process import *\nwith whole_program(): import triton")
    assert (result.returncode, result.stderr) == (0, "")

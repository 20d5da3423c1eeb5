"""Every `mlff` command as a process of its own, at a usual size and at ten times that.

A command's floor is the time to start Python with PyTorch, plus that of the bare work which it
cannot avoid. Whole photos come from MLFF_DATA, and dlib's weights from face-recognition-models. The
other photos are generated, and the other models have random weights.
"""

import functools
import os
import shutil
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mlff
from mlff.data.synthetic import synthetic_faces
from mlff.devices import has_bfloat16
from mlff.faces.alignment import CROP
from mlff.models.architecture import Architecture
from mlff.models.backbones.iresnet import IResNet
from mlff.models.head import LevelHead
from mlff.models.network import FaceNetwork

from . import machine

PHOTOS, PAIRS = 1000, 100
ALIGNED = "--aligned"  # generated patterns look like no crop
DLIB = "face_recognition_models/models/dlib_face_recognition_resnet_model_v1.dat"


def process(*arguments):
    """Its seconds and its peak memory."""
    start = time.perf_counter()
    # GNU time, because a child of this process would count this one's memory as its own.
    command = ["/usr/bin/time", "-f", "%M", sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
    return {"seconds": time.perf_counter() - start, "bytes": 1024 * int(done.stderr.split()[-1])}


def quickest(*arguments):
    return min((process(*arguments) for _ in range(5)), key=lambda run: run["seconds"])


@functools.cache
def start_up():
    return quickest("-c", "import os, torch; os._exit(0)")["seconds"]


class Work:
    """The inputs of one size, each made when it is first needed."""

    def __init__(self, folder, scale):
        self.folder, self.scale, self.photos = folder, scale, scale * PHOTOS

    def _write(self, name, people, each, size):
        for first in range(0, people, 100):
            faces = synthetic_faces(min(100, people - first), each, size, seed=first)
            for index, label in enumerate(faces.labels):
                (person := self.folder / name / faces.people[label]).mkdir(
                    parents=True, exist_ok=True
                )
                Image.fromarray(faces.read(index)).save(person / f"{index}.jpg", quality=90)
        return self.folder / name

    def _save(self, architecture):
        model = mlff.FaceModel(
            FaceNetwork(architecture),
            torch.zeros(0, architecture.dim),
            [],
            np.arange(0),
            True,
            False,
        )
        model.save(path := self.folder / f"{architecture.backbone}.safetensors")
        return path

    @functools.cached_property
    def faces(self):
        return self._write("faces", self.photos // 10, 10, CROP)

    @functools.cached_property
    def model(self):
        return self._save(Architecture(size=74, border=5))

    @functools.cached_property
    def scaled_model(self):
        large = Architecture(backbone="iresnet18", size=CROP, dim=512, mirror=False)
        return self.model if self.scale == 1 else self._save(large)

    @functools.cached_property
    def few_faces(self):
        return self._write("few", self.photos // 100, 10, CROP)

    @functools.cached_property
    def dlib(self):
        try:
            return distribution("face-recognition-models").locate_file(DLIB)
        except PackageNotFoundError:
            pytest.skip("face-recognition-models is not installed")

    @functools.cached_property
    def backbone_pth(self):
        state = IResNet((2, 2, 2, 2)).state_dict() | LevelHead(512, (7, 7), 512, 0).state_dict()
        torch.save(state, path := self.folder / "backbone.pth")
        return path

    @functools.cached_property
    def onnx(self):
        mlff.export_onnx(mlff.load(self.model), path := self.folder / "model.onnx")
        return path

    @functools.cached_property
    def dlib_gallery(self):
        photos, _, detector = self.raw_photos
        gallery = mlff.Gallery(self.folder / "dlib.db", mlff.load(self.dlib, detector=detector))
        people = sorted((photos / "0").iterdir())
        gallery.enroll_each([x.name for x in people], [min(x.iterdir()) for x in people])
        return gallery.path

    @functools.cached_property
    def gallery(self):
        gallery = mlff.Gallery(self.folder / "gallery.db", mlff.load(self.model))
        templates = torch.randn(10 * self.photos, gallery.model.template_size)
        names = [f"person {i // 5}" for i in range(len(templates))]
        gallery.add(names, torch.nn.functional.normalize(templates).numpy())
        return gallery.path

    @functools.cached_property
    def two_photos(self):
        return sorted(self.faces.glob("*/*.jpg"))[:2]

    @functools.cached_property
    def raw_photos(self):
        if "MLFF_DATA" not in os.environ:
            pytest.skip("MLFF_DATA is not set")
        data = Path(os.environ["MLFF_DATA"])
        for copy in range(self.scale):
            shutil.copytree(data / "lfw-photos/photos", self.folder / "raw" / str(copy))
        return self.folder / "raw", "--detector", data / "yunet/face_detection_yunet_2023mar.onnx"

    @functools.cached_property
    def kin(self):
        families = sorted(self._write("kin", self.scale * PAIRS, 2, 64).iterdir())
        lines = (",".join(map(str, family.iterdir())) + "\n" for family in families)
        (listed := self.folder / "kin.csv").write_text("".join(lines))
        return listed

    @functools.cached_property
    def kin_model(self):
        from mlff import kinship

        kinship.train(self.kin, "paper").save(path := self.folder / "kin.safetensors")
        return path, *self.kin.read_text().split()[0].split(",")


@functools.cache
def seconds_a_photo(training):
    """Of the default backbone alone, as it is stored, on pixels that are ready."""
    backbone = FaceNetwork(Architecture()).backbone.train(training)
    half = training and has_bfloat16(torch.device("cpu"))
    x = torch.randn(64, 64, 64, 3).permute(0, 3, 1, 2)

    def call():
        with torch.set_grad_enabled(training), torch.autocast("cpu", enabled=half):
            out = backbone(x)[-1]
        if training:
            out.sum().backward()

    return machine.fastest(call, "cpu") / len(x) * (1 if training else 2)  # and its mirror image


def embedding(photos):
    return photos * seconds_a_photo(False)


def embed_with(model):
    def arguments(work, out):
        weights = model if ":" in model else getattr(work, model)
        return [weights, work.few_faces, ALIGNED, "--out", out.with_suffix(".npz")]

    return "100 crops", arguments, None


# "command, remark": (what grows tenfold; the arguments; the seconds of bare work, if known)
COMMANDS = {
    "train": (
        "1,000 photos, 2 epochs",
        lambda w, out: [w.faces, "--out", out, "--epochs", 2],
        lambda w: 2 * 0.8 * w.photos * seconds_a_photo(True) + embedding(0.2 * w.photos),
    ),
    "eval": (
        "1,000 photos",
        lambda w, _: [w.model, w.faces, ALIGNED],
        lambda w: embedding(w.photos),
    ),
    "calibrate": (
        "1,000 photos",
        lambda w, out: [shutil.copy(w.model, out), w.faces, ALIGNED],
        lambda w: embedding(min(6000, w.photos)),
    ),
    "embed": (
        "1,000 photos",
        lambda w, out: [w.model, w.faces, ALIGNED, "--out", out.with_suffix(".npz")],
        lambda w: embedding(w.photos),
    ),
    "enroll": (
        "1,000 photos",
        lambda w, out: [w.model, out, "--people", w.faces, ALIGNED],
        lambda w: embedding(w.photos),
    ),
    "identify": (
        "2 photos in 10,000 templates",
        lambda w, _: [w.model, w.gallery, *w.two_photos, ALIGNED],
        lambda w: machine.seconds(w.gallery.read_bytes, "cpu"),
    ),
    "verify": (
        "a model of 2.1M weights",
        lambda w, _: [w.scaled_model, *w.two_photos, ALIGNED],
        lambda _: 0,
    ),
    "export": (
        "a model of 2.1M weights",
        lambda w, out: [w.scaled_model, "--out", out.with_suffix(".onnx")],
        None,
    ),
    "align": ("120 photos", lambda w, out: [*w.raw_photos, "--out", out], None),
    "kinship eval": ("100 pairs", lambda w, _: [w.kin], None),
    "kinship train": ("100 pairs", lambda w, out: [w.kin, "--out", out], None),
    "kinship verify": ("the paper method, 100 pairs", lambda w, _: w.kin_model, lambda _: 0),
    "embed, dlib's model": embed_with("dlib"),
    "embed, backbone.pth of iresnet18": embed_with("backbone_pth"),
    "embed, an ONNX export": embed_with("onnx"),
    "embed, timm's resnet18": embed_with("hf_hub:timm/resnet18.a1_in1k"),
    "identify, with --draw": (
        "120 photos",
        lambda w, out: [w.dlib, w.dlib_gallery, *w.raw_photos, "--draw", out],
        None,
    ),
    "cluster": ("120 photos", lambda w, out: [w.dlib, *w.raw_photos, "--out", out], None),
    "eval, with --errors": (
        "1,000 photos",
        lambda w, out: [w.model, w.faces, ALIGNED, "--errors", out],
        lambda w: embedding(w.photos),
    ),
    "train, from dlib's weights": (
        "100 photos, 2 epochs",
        lambda w, out: [w.few_faces, "--out", out, ALIGNED, "--epochs", 2, "--weights", w.dlib],
        None,
    ),
    "kinship eval, on dlib's levels": (
        "100 pairs",
        lambda w, _: [w.kin, "--face-model", w.dlib],
        None,
    ),
}


@pytest.fixture(scope="module")
def works(tmp_path_factory, pytestconfig):
    scales = (1,) if pytestconfig.getoption("--quick") else (1, 10)
    return [Work(tmp_path_factory.mktemp("work"), scale) for scale in scales]


@pytest.mark.parametrize("name", COMMANDS)
def test_command(benchmark, record, works, tmp_path, name):
    size, arguments, bare = COMMANDS[name]
    command = name.partition(",")[0].split()
    lines = [[*command, *arguments(work, tmp_path / str(work.scale))] for work in works]
    runs = benchmark.pedantic(lambda: [process("-m", "mlff", *line) for line in lines])
    for run, work in zip(runs, works, strict=True):
        run["floor"] = bare and start_up() + bare(work)
    record("commands", "cpu", {"command": name, "size": size, "runs": runs})


@pytest.mark.parametrize("name", ["--help", "demo"])
def test_command_without_input(benchmark, record, name):
    run = benchmark.pedantic(quickest if name == "--help" else process, ("-m", "mlff", name))
    record("commands", "cpu", {"command": name, "size": "", "runs": [run | {"floor": None}]})


def test_import(benchmark, record):
    code = (
        "import time, torch\n"
        "def now(): return time.perf_counter(), int(open('/proc/self/statm').read().split()[1])\n"
        "before = now()\n"
        "import mlff_kernels\n"
        "print(*(b - a for a, b in zip(before, now())))"
    )
    output = benchmark.pedantic(subprocess.check_output, ([sys.executable, "-c", code],))
    seconds, pages = map(float, output.split())
    run = {"seconds": seconds, "bytes": pages * os.sysconf("SC_PAGE_SIZE"), "floor": None}
    record(
        "commands", "cpu", {"command": "import mlff_kernels", "size": "after torch", "runs": [run]}
    )

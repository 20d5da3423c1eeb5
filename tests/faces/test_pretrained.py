"""Others' models give their makers' embeddings, and other files get a message that says what they
are. Only dlib's and timm's have their real weights here; the rest are stand-ins."""

import bz2
import hashlib
import io
import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import mlff
from mlff.faces.alignment import Similarity
from mlff.models import acceleration
from mlff.models.architecture import Architecture
from mlff.models.backbones.iresnet import IResNet
from mlff.models.head import LevelHead
from mlff.models.network import FaceNetwork
from mlff.models.packing import PackedHead
from mlff.models.pretrained import onnx as onnx_models

from .support import IMAGES


@pytest.fixture(scope="module")
def crops(data):
    return np.stack([mlff.read_image(x) for x in sorted(data.glob("lfw/faces/Ab*/*"))[:5]])


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def write_onnx(path, batch="N", scales=False, side=112, outputs=1):
    """A convolution and a linear layer. With `scales`, it starts as a graph from MXNet does."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    rng, node, info = (
        np.random.default_rng(0),
        onnx.helper.make_node,
        onnx.helper.make_tensor_value_info,
    )
    values = {
        "mean": [127.5],
        "scale": [1 / 128],
        "filters": rng.normal(size=(4, 3, 16, 16)) / 16,
        "weight": rng.normal(size=(128, 4 * (side // 16) ** 2)),
        "bias": rng.normal(size=128),
    }
    nodes = [
        node("Sub", ["data", "mean"], ["a"], "_minusscalar0"),
        node("Mul", ["a", "scale"], ["b"], "_mulscalar0"),
    ] * scales + [
        node(
            "Conv",
            ["b" if scales else "data", "filters"],
            ["c"],
            strides=[16, 16],
            kernel_shape=[16, 16],
        ),
        node("Tanh", ["c"], ["d"]),
        node("Flatten", ["d"], ["e"]),
        *(node("Gemm", ["e", "weight", "bias"], [f"fc{i}"], transB=1) for i in range(outputs)),
    ]
    graph = onnx.helper.make_graph(
        nodes,
        "stand-in",
        [info("data", 1, [batch, 3, side, side])],
        [info(f"fc{i}", 1, [batch, 128]) for i in range(outputs)],
        [onnx.numpy_helper.from_array(np.float32(x), name) for name, x in values.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 13)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def test_dlib_gives_dlibs_embedding(dlib_file, crops):
    theirs = pytest.importorskip("dlib").face_recognition_model_v1(str(dlib_file))
    chips = [np.array(Image.fromarray(x[20:, 10:102]).resize((150, 150))) for x in crops]
    plain, flipped = (
        np.array([theirs.compute_face_descriptor(x[:, ::step].copy()) for x in chips])
        for step in (1, -1)
    )
    exact = mlff.load(dlib_file, mirror=False, precision="float32")
    np.testing.assert_allclose(exact.embed(chips, aligned=True, unit=False), plain, atol=2e-6)
    default = mlff.load(dlib_file)
    assert cosines(default.embed(chips, aligned=True), plain + flipped).min() > 0.9999
    assert default.fingerprint() != exact.fingerprint()


@pytest.mark.parametrize(("batch", "scales"), [("N", False), (1, True), (2, False)])
def test_onnx_gives_insightfaces_embedding(tmp_path, crops, batch, scales):
    arcface = pytest.importorskip("insightface.model_zoo.arcface_onnx")
    model = mlff.load(write_onnx(tmp_path / "w600k.onnx", batch, scales))
    theirs = arcface.ArcFaceONNX(str(write_onnx(tmp_path / "any.onnx", "N", scales)))
    expected = theirs.get_feat([x[..., ::-1].copy() for x in crops])
    np.testing.assert_allclose(model.embed(crops, aligned=True, unit=False), expected, atol=1e-4)
    assert model.calibration is None and not model.mirror


def test_sface_is_pinned_and_gives_opencvs_embedding(
    cli, tmp_path, crops, monkeypatch, detector, data
):
    cv2, file = pytest.importorskip("cv2"), write_onnx(tmp_path / "download", 1, scales=True)
    versions = {onnx_models.SFACE.revision: file}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: versions[revision])
    with pytest.raises(mlff.MlffError, match="wrong checksum"):
        mlff.load("sface")
    pinned = replace(onnx_models.SFACE, sha256=hashlib.sha256(file.read_bytes()).hexdigest())
    monkeypatch.setattr(onnx_models, "SFACE", pinned)
    theirs = cv2.FaceRecognizerSF.create(str(shutil.copy(file, tmp_path / "sface.onnx")), "")
    expected = np.concatenate([theirs.feature(x[..., ::-1].copy()).copy() for x in crops])
    ours = mlff.load("sface").embed(crops, aligned=True, unit=False)
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    photo = min(data.glob("lfw-photos/photos/*/*"))
    assert "0.3630: match\nThe model's threshold is OpenCV's" in cli(
        "verify", "sface", photo, photo, text=True
    )
    cli("calibrate", "sface", data / "lfw-photos/photos", "--far", 0.01)
    assert mlff.load("sface").calibration.people == 30
    assert mlff.load(file).calibration.threshold() == 0.363, "a copy of the file is known too"
    assert mlff.load(file).calibration.threshold(300) == pytest.approx(0.503, abs=1e-3)


def test_backbone_pth(tmp_path, crops):
    backbone, head = IResNet((1, 2, 1, 1)), LevelHead(512, (7, 7), 64, 0)
    x = torch.from_numpy(crops).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        head(backbone(x)[-1])  # moves the running statistics
        expected = head.eval()(backbone.eval()(x)[-1]).numpy()
    state = {f"module.{name}": x for name, x in (backbone.state_dict() | head.state_dict()).items()}
    torch.save(state, file := tmp_path / "backbone.pth")
    exact = mlff.load(file, precision="float32").embed(crops, aligned=True, unit=False)
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    assert cosines(mlff.load(file).embed(crops, aligned=True), expected).min() > 0.999


@pytest.mark.parametrize("classes", [24, 1000])
def test_timm_model_from_the_hub(tmp_path, crops, monkeypatch, classes):
    timm = pytest.importorskip("timm")
    options = {"img_size": 112, "depth": 2, "num_classes": classes}
    theirs = timm.create_model("vit_tiny_patch16_224", **options).eval()
    theirs.pretrained_cfg |= {
        "input_size": (3, 112, 112),
        "mean": (0.4, 0.5, 0.6),
        "num_classes": classes,
    }
    timm.models._hub.save_for_hf(theirs, tmp_path, model_args=options, safe_serialization=True)
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download", lambda repo_id, filename, **_: str(tmp_path / filename)
    )
    x = (torch.from_numpy(crops) / 255 - torch.tensor([0.4, 0.5, 0.6])).permute(0, 3, 1, 2) / 0.5
    with torch.no_grad():
        expected = theirs.forward_head(theirs.forward_features(x), pre_logits=classes == 1000)
    model = mlff.load("hf_hub:owner/face", precision="float32")
    np.testing.assert_allclose(model.embed(crops, aligned=True, unit=False), expected, atol=1e-4)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"model_args": {"checkpoint_path": "x"}})
    )
    with pytest.raises(mlff.MlffError, match="may not set checkpoint_path"):
        mlff.load("hf_hub:owner/face")


def test_an_export_stands_in_for_its_model(cli, dlib, dlib_file, portraits, detector, tmp_path):
    pytest.importorskip("onnxscript")
    (person, (first, second, _)), *_ = portraits.items()
    cli("export", dlib_file, "--out", file := tmp_path / "dlib.onnx")
    cli("enroll", dlib_file, tmp_path / "a.db", "--add", person, first)
    assert (
        cli("identify", file, tmp_path / "a.db", second)["photos"][str(second)]["person"] == person
    )
    exported, images = mlff.load(file), [first, detector.align(mlff.read_image(second))]
    assert exported.calibration == dlib.calibration
    assert cosines(exported.embed(images), dlib.embed(images)).min() > 0.9999
    cli("export", file, "--out", tmp_path / "again.onnx", fails="an ONNX file already")


def test_calibration_is_kept_beside_a_file(cli, strangers, tmp_path, caplog):
    file = write_onnx(tmp_path / "model.onnx")
    before = file.read_bytes()
    threshold = cli("calibrate", file, strangers, "--aligned")["threshold"]
    assert mlff.load(file).calibration.threshold() == threshold and file.read_bytes() == before
    assert mlff.load(write_onnx(file, scales=True)).calibration is None
    assert "is of other weights" in caplog.text
    (tmp_path / "model.onnx.calibration.json").write_text("{")
    cli("verify", file, "a", "b", fails="calibration is damaged")


def test_bin_files_are_mirrored(data, tmp_path):
    pytest.importorskip("sklearn")
    files = [x.read_bytes() for x in sorted(data.glob("lfw/faces/A*/*"))[:80]]
    (tmp_path / "pairs.bin").write_bytes(pickle.dumps((files, [True, False] * 20)))
    file = write_onnx(tmp_path / "model.onnx")
    plain, mirrored = (
        mlff.evaluate(mlff.load(file, mirror=x), tmp_path / "pairs.bin") for x in (False, True)
    )
    assert plain == mirrored and list(plain.verification.by_feature) == ["embedding"]
    assert not np.allclose(
        *(mlff.load(file, mirror=x).embed(files[0], aligned=True) for x in (False, True))
    )


class _Trap:
    def __reduce__(self):
        return pytest.fail, ("code from a file was run",)


def _saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (IMAGES[0], "is an image"),
        (bz2.compress(b"model"), "unpack it first"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>404</title>", "a web page"),
        (b"SQLite format 3\0", "a gallery"),
        (b"\x08\x07 and then no graph", "ONNX file is damaged"),
        (pickle.dumps(_Trap()), "not an MLFF face model"),
        (_saved({"weight": _Trap()}), "not a state dict of plain tensors"),
        (_saved({"weight": torch.ones(2)}), "not those of a whole InsightFace iresnet"),
        (_saved({"weight": torch.ones(2)})[:200], "may be damaged"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_other_files(cli, tmp_path, content, cause):
    if "ONNX" in cause:
        pytest.importorskip("onnx")
    (tmp_path / "model").write_bytes(content)
    cli("verify", tmp_path / "model", "a.jpg", "b.jpg", fails=cause)


def test_files_that_come_with_a_recogniser(cli, dlib_file, data, tmp_path):
    whole = dlib_file.read_bytes()
    (tmp_path / "short.dat").write_bytes(whole[:-9000])
    (tmp_path / "changed.dat").write_bytes(whole[:9000] + bytes(99) + whole[9099:])
    for file, cause in {
        tmp_path / "short.dat": "cut short",
        tmp_path / "changed.dat": "damaged",
        dlib_file.with_name("mmod_human_face_detector.dat"): "dlib's face detector",
        dlib_file.with_name("shape_predictor_5_face_landmarks.dat"): "dlib's landmark model",
        data / "yunet/face_detection_yunet_2023mar.onnx": "a face detector",
        write_onnx(tmp_path / "genderage.onnx", side=96): "no face recogniser",
        "sfase": "expected sface",
    }.items():
        cli("verify", file, "a.jpg", "b.jpg", fails=cause)


@pytest.fixture
def compact(tmp_path):
    network, file = FaceNetwork(Architecture(size=74, border=5)), tmp_path / "model.safetensors"
    mlff.FaceModel(network, torch.zeros(0, 128), [], np.arange(0), True, False).save(file)
    return mlff.load(file, device="cpu")


@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_fast_copy_agrees_and_follows_changes(compact, crops, monkeypatch, bfloat16):
    if bfloat16 and not acceleration.has_bfloat16(compact.device):
        pytest.skip("this processor has no bfloat16")
    monkeypatch.setattr(acceleration, "has_bfloat16", lambda _: bfloat16)
    many, threads = np.tile(crops, (12, 1, 1, 1)), torch.get_num_threads()
    for _ in range(2):
        fast = compact.embed(many, aligned=True)
        exact = replace(compact, precision="float32").embed(many, aligned=True)
        assert cosines(fast, exact).min() > 0.999 and torch.get_num_threads() == threads
        gap = np.abs(fast - exact).max()
        assert gap > 1e-5 if bfloat16 else 0 < gap < 1e-5  # folding changes only the rounding
        compact.network.backbone.stages[0].down[0].weight.neg_()


@given(
    seed=st.integers(0, 99),
    sides=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    channels=st.integers(1, 9),
)
@torch.no_grad()
def test_a_packed_head_is_the_head(seed, sides, channels):
    torch.manual_seed(seed)
    head = LevelHead(channels, sides, 6, 0).eval()
    for norm in head.bn2, head.features:
        for x in norm.weight, norm.bias, norm.running_mean:
            x.normal_()
        norm.running_var.uniform_(0.1, 2)
    x, packed = torch.randn(3, channels, *sides), PackedHead(head, torch.float32)
    exact = head.double()(x.double()).float()
    for layout in torch.contiguous_format, torch.channels_last:
        found = packed(x.contiguous(memory_format=layout))
        torch.testing.assert_close(found, exact, atol=1e-5 * exact.abs().max(), rtol=0)


def test_photos_are_cut_as_dlib_cuts_them(dlib, dlib_file, data):
    makers = pytest.importorskip("dlib")
    predict = makers.shape_predictor(
        str(dlib_file.with_name("shape_predictor_5_face_landmarks.dat"))
    )
    zooms = []
    for path in sorted(data.glob("lfw-photos/photos/*/*"))[::3]:
        photo = mlff.read_image(path)
        face = dlib.detector.subject(photo)
        left, _, right, bottom = map(int, face.box(photo))
        shape = predict(photo, makers.rectangle(left, bottom - (right - left), right, bottom))
        side = makers.get_face_chip_details(shape, 150, 0.25).rect.width()
        zooms.append(150 / abs(Similarity.fit(face.landmarks, dlib.framing.points).a) / side)
    assert np.median(zooms) == pytest.approx(1, abs=0.025)


def fused_step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.AdamW([layer.weight], lr=1, fused=True).step()


CHANGES = {
    "through data": lambda x: x[0].weight.data.neg_(),
    "one value through NumPy": lambda x: x[0].weight.numpy().__setitem__((3, 1, 2, 0), 99),
    "a new parameter": lambda x: setattr(x[0], "weight", torch.nn.Parameter(-x[0].weight)),
    "a fused optimiser": lambda x: fused_step(x[0]),
    "statistics": lambda x: x[1].running_mean.data.fill_(1),
    "a new layer": lambda x: x.append(torch.nn.Tanhshrink()),
    "a hook": lambda x: x[0].register_forward_hook(lambda _, inputs, out: -out),
    "training mode": lambda x: x.train(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_to_the_network_counts(compact, crops, change):
    compact.embed(crops, aligned=True)
    layers = compact.network.backbone.stages[0].down
    before = compact.embed(crops, aligned=True)
    CHANGES[change](layers)
    after = compact.embed(crops, aligned=True)
    compact.precision = "float32"
    exact = compact.embed(crops, aligned=True)
    assert cosines(before, exact).min() < 0.99 and cosines(after, exact).min() > 0.999


@pytest.mark.parametrize("fault", ["wrong", "missing", "sensitive"])
def test_a_faulty_fast_path_is_not_taken(compact, crops, monkeypatch, fault):
    exact = replace(compact, precision="float32").embed(crops, aligned=True)
    if fault == "sensitive":
        monkeypatch.setattr(acceleration, "MIN_COSINE", 2)
    else:
        run = (lambda self, x, *_: -self.layer(x)) if fault == "wrong" else None
        monkeypatch.setattr("mlff.models.packing.PackedConvolution.forward", run)
    assert cosines(compact.embed(crops, aligned=True), exact).min() > 0.999

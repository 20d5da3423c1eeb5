"""The reference has every public name, with the code's own signatures and defaults."""

import dataclasses
import inspect
import re

import numpy as np
import pytest
import torch

import mlff
import mlff_kernels as mk
from mlff import kinship
from mlff.data.faces import Faces
from mlff.kinship.model import Resemblance
from mlff.models.calibration import Calibration
from mlff.models.pretrained.base import Pretrained
from mlff.recognition.naming import Identity
from mlff.recognition.verification import Comparison
from mlff.training import recipe

from .support import quoted, read, rows, sections

API = sections("docs/api.md") | sections("docs/kernels-api.md")
SETTINGS = sections("docs/settings.md")
PUBLIC = {
    f"{prefix}.{name}": getattr(package, name)
    for prefix, package in {"mlff": mlff, "kinship": kinship, "mk": mk}.items()
    for name in package.__all__
} | {kind.__name__: kind for kind in (Calibration, Comparison, Identity, Resemblance)}
ERRORS = {name: x for name, x in PUBLIC.items() if name.endswith("Error")}
CLASSES = {name: x for name, x in PUBLIC.items() if inspect.isclass(x) and name not in ERRORS}
MADE_BY_USERS = "mlff.Gallery", "mlff.FusionHead", "kinship.Recipe", "mk.MarginLoss"
CALLED = [name for name, x in PUBLIC.items() if inspect.isfunction(x)]
CALLED += [*MADE_BY_USERS, "mk.SubspaceFusion"]
# Members that reading the class does not show.
OTHER_MEMBERS = {
    "mlff.Embedder": {"save_calibration": Pretrained.save_calibration},
    "mlff.Gallery": dict.fromkeys(["path"]),
    "mlff.FusionHead": dict.fromkeys(["feature_names"]),
    "mk.MarginLoss": dict.fromkeys(["weight"]),
    "mk.SubspaceFusion": dict.fromkeys(["weight", "centers"]),
}


def signature(name, function):
    """As the reference writes it, without annotations or `self`."""
    parameters = [
        x.replace(annotation=x.empty)
        for x in inspect.signature(function).parameters.values()
        if x.name != "self"
    ]
    return name + str(inspect.Signature(parameters)).replace("'", '"')


def members(kind):
    """Without constructors that only MLFF calls, and those that an Embedder has already."""
    found = dict.fromkeys(inspect.get_annotations(kind)) | vars(kind)
    known = members(mlff.Embedder) if kind is mlff.FaceModel else ["extra_repr"]
    return {
        name: x
        for name, x in found.items()
        if not name.startswith("_") and name not in known and not isinstance(x, classmethod)
    }


def test_every_name_has_a_section():
    headed = {title for title in API if re.match(r"(mlff|kinship|mk)\.", title)}
    assert headed == {name for name in PUBLIC if "." in name} - ERRORS.keys()


def test_errors():
    documented = {quoted(row[0])[0]: quoted(row[1])[0] for row in rows(API["Errors"])}
    assert documented == {name: kind.__base__.__name__ for name, kind in ERRORS.items()}


@pytest.mark.parametrize("name", CALLED)
def test_signatures(name):
    code, text = re.search(r"(?s)```text\n(.*?)```(.*)", API[name]).groups()
    assert " ".join(code.split()) == signature(name.partition(".")[2], PUBLIC[name])
    explained = {"backend", "settings", *quoted(text + API["Arguments that many calls share"])}
    if elsewhere := re.search(r"are as\s+in `([\w.]+)`", text):
        explained |= set(quoted(API.get(elsewhere[1]) or API[f"mk.{elsewhere[1]}"]))
    assert inspect.signature(PUBLIC[name]).parameters.keys() <= explained


@pytest.mark.parametrize("name", [name for name in CLASSES if name != "mlff.Settings"])
def test_members(name):
    real = members(CLASSES[name]) | OTHER_MEMBERS.get(name, {})
    expected = {signature(key, x) if inspect.isfunction(x) else key for key, x in real.items()}
    assert {x for row in rows(API[name], "Member") for x in quoted(row[0])} == expected


def test_the_references_take_the_operators_arguments():
    left_out = set(quoted(API["mk.reference"]))
    for name in "margin_loss", "mlff_loss", "subspace_fuse", "center_weights", "top_classes":
        fused, plain = (inspect.signature(getattr(x, name)).parameters for x in (mk, mk.reference))
        assert list(plain.values()) == [x for x in fused.values() if x.name not in left_out]


def test_kinship_methods():
    assert re.findall(r'`"(.*?)"`', API["kinship.RECIPES"]) == list(kinship.RECIPES)


def resolved(photos=400, people=40, device="cpu", **given):
    faces = Faces(None, np.arange(photos), np.arange(photos) % people, [""] * people)
    settings = mlff.Settings(**{"aligned": True} | given)
    return recipe.resolve(settings, faces, torch.device(device))


def test_settings_and_their_defaults():
    table = {quoted(row[0])[0]: row[1] for row in rows(read("docs/settings.md"), "Setting")}
    assert table.keys() == {field.name for field in dataclasses.fields(mlff.Settings)}
    usual = resolved()
    for name, default in table.items():
        if default.startswith("["):  # a link to the rule
            assert getattr(mlff.Settings(), name) is None, name
        else:
            value = getattr(usual, name)
            assert default == ("none" if value in (None, "") else f"`{value}`".lower()), name


def test_defaults_by_the_number_of_photos(monkeypatch):
    monkeypatch.setattr(recipe, "fast_precision", lambda _: "float32")  # it would ask the GPU
    for photos, device, *shown in rows(SETTINGS["Backbone, batch and epochs"]):
        data = {"photos": int(photos.replace(",", "")), "device": device}
        new, tuned = resolved(**data), resolved(**data, weights="model", reuse="embedding")
        assert shown == list(map(str, (new.backbone, new.batch_size, new.epochs, tuned.epochs)))


def test_defaults_by_backbone():
    table = {name: row[1:] for row in rows(SETTINGS["Size and width"]) for name in quoted(row[0])}
    assert table.keys() == recipe.BUILT_IN.keys()
    for name, shown in table.items():
        crops = resolved(2000, 999, backbone=name)
        photos = resolved(2000, 1000, backbone=name, aligned=False)
        assert shown == list(map(str, (crops.size, photos.size, crops.dim, photos.dim)))


def test_defaults_by_the_start():
    starts = [
        resolved(),
        resolved(50_000, backbone="iresnet50"),
        resolved(weights="model", reuse="backbone"),
        resolved(weights="model", reuse="backbone", freeze=True),
        resolved(weights="model", reuse="embedding"),
    ]
    assert [list(map(float, row[1:])) for row in rows(SETTINGS["Learning rate"])] == [
        [x.learning_rate, x.weight_decay, x.pretrained_rate] for x in starts
    ]

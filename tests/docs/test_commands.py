"""docs/commands.md has each command's real options, exit codes and JSON keys."""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import fields
from itertools import pairwise
from pathlib import Path

import pytest
from PIL import Image

import mlff
from mlff.cli import build_parser, main
from mlff.data.synthetic import synthetic_faces

from ..faces.conftest import write_people
from ..faces.support import TINY, flags
from .support import quoted, rows, run_command, sections

PAGE = sections("docs/commands.md")


def commands(parser):
    """By their names, as in "mlff kinship eval"."""
    groups = [x for x in parser._actions if isinstance(x, argparse._SubParsersAction)]
    if not groups:
        return {parser.prog: parser}
    return {k: v for child in groups[0].choices.values() for k, v in commands(child).items()}


COMMANDS = commands(build_parser())


def options(title):
    table = rows(PAGE[title], "Option")
    return {flag.split()[0]: default for cell, default, _ in table for flag in quoted(cell)}


def test_every_command_has_a_section():
    assert {title for title in PAGE if title.startswith("mlff ")} == COMMANDS.keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_options(name):
    real, arguments = {}, []
    settings = {field.name for field in fields(mlff.Settings)} if name == "mlff train" else ()
    for action in COMMANDS[name]._actions:
        if not action.option_strings:
            arguments += {"+": [f"{action.metavar}…"], 2: [action.metavar] * 2}.get(
                action.nargs, [action.metavar]
            )
        elif action.dest not in ("help", "json", *settings):
            default = "" if action.default is None or action.nargs == 0 else f"`{action.default}`"
            real[action.option_strings[0]] = "required" if action.required else default
    takes_face_model = arguments[:1] == ["MODEL"] and "kinship" not in name
    shared = options("Options that commands share") if takes_face_model else {}
    assert options(name) | shared == real
    assert quoted(PAGE[name])[0] == " ".join([name, *arguments])


def leaves(value, path=""):
    """The paths in some JSON, with a tab before each name, since names may hold dots."""
    if isinstance(value, dict):
        return {x for key, part in value.items() for x in leaves(part, f"{path}\t{key}")}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {x for part in value for x in leaves(part, f"{path}[]")}
    return {path}


def check_keys(command, *argument_lines):
    """Together, these runs print every documented key, and no other."""
    printed = set()
    for line in argument_lines:
        printed |= leaves(json.loads(run_command(f"{command} {line} --json")))
    patterns = {
        key: re.compile(re.escape(f".{key}").replace(r"\.", "\t").replace(r"\*", "[^\t]+"))
        for row in rows(PAGE[command], "Key")
        for key in quoted(row[0])
    }
    undocumented = [x for x in printed if not any(y.fullmatch(x) for y in patterns.values())]
    never_printed = [key for key, x in patterns.items() if not any(map(x.fullmatch, printed))]
    assert (undocumented, never_printed) == ([], [])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A run, its people, and other people. One of those has a blank photo and a damaged one."""
    folder = tmp_path_factory.mktemp("commands")
    mlff.train(write_people(folder / "known", synthetic_faces(4, 4)), folder / "run", **TINY)
    others = write_people(folder / "others", synthetic_faces(12, 3, seed=1))
    Image.new("RGB", (32, 32)).save(min(others.iterdir()) / "blank.png")
    (min(others.iterdir()) / "damaged.png").write_bytes(b"no image")
    return folder


@pytest.fixture
def photos(files):
    """They are linked into the working folder. Returns those of the other people that are whole."""
    pytest.importorskip("sklearn")
    for path in files.iterdir():
        Path(path.name).symlink_to(path)
    return sorted(Path("others").glob("*/[0-9]*"))


def test_keys_of_recognition(photos):
    check_keys("mlff verify", f"run {photos[0]} {photos[1]}")
    check_keys("mlff embed", "run others --out templates.npz")
    check_keys("mlff cluster", "run others --threshold 0.9")
    changes = "--people others", "--list", f"--remove-photo {photos[0]}"
    check_keys("mlff enroll", *(f"run gallery.db {change}" for change in changes))
    check_keys("mlff identify", f"run gallery.db {photos[0].parent} --draw named")
    mlff.load("run").save("copy.safetensors")
    check_keys("mlff calibrate", "copy.safetensors gallery.db")


def test_keys_of_training(photos, demo):
    check_keys("mlff train", f"known --out validated --validate others {' '.join(flags())}")
    check_keys("mlff demo", "")


def test_keys_of_evaluation(photos):
    everyone = [*Path("known").glob("*/*"), *photos]
    lines = [f"{x},{x.parent.name},indoors\n" for x in everyone]
    Path("list.csv").write_text("photo,person,group\n" + "".join(lines))
    pairs = [*pairwise(photos), (photos[0], photos[0].with_name("blank.png"))]
    lines = [f"{a},{b},{int(a.parent == b.parent)},indoors\n" for a, b in pairs]
    Path("pairs.csv").write_text("photo1,photo2,same,group\n" + "".join(lines))
    check_keys("mlff eval", "run list.csv", "run others --pairs pairs.csv")


def test_keys_of_export(photos):
    pytest.importorskip("onnxscript")
    check_keys("mlff export", "run --out model.onnx")


def test_keys_of_align(album):
    Path("Ann/damaged.jpg").write_bytes(b"no image")
    check_keys("mlff align", "Ann --out faces")


def test_keys_of_kinship(families, quick_kinship):
    check_keys("mlff kinship eval", f"{families} --method paper")
    check_keys("mlff kinship train", f"{families} --method paper --out kin.safetensors")
    photo = families.with_name("0.png")
    check_keys("mlff kinship verify", f"kin.safetensors {photo} {photo}")


def test_exit_codes(photos, monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    no_match = ["verify", "run", str(photos[0]), str(photos[-1]), "--threshold", "1", "--json"]
    codes = [main(no_match)]
    assert json.loads(capsys.readouterr().out)["match"] is False
    codes.append(main(["verify", "run", "missing.jpg", "missing.jpg", "--json"]))
    with pytest.raises(SystemExit) as wrong:
        main(["verify", "run"])
    monkeypatch.setattr("mlff.models.loading.load", interrupt)
    codes += [wrong.value.code, main(no_match)]
    assert codes == [int(row[0]) for row in rows(PAGE["Exit codes"])]
    assert capsys.readouterr().out == ""


def test_help_needs_no_pytorch():
    code = (
        "import sys, mlff.cli; mlff.cli.build_parser().format_help(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

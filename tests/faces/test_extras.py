"""A command that needs an optional dependency names its extra."""

import sys

import pytest


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [
        ("align {people} --out {out}", "cv2", "align"),
        ("eval {run} {strangers}", "sklearn", "eval"),
        ("eval {run} {people} --plots {out}", "matplotlib", "plots"),
        ("export {run} --out {out}.onnx", "onnxruntime", "onnx"),
        ("train {people} --out {out} --backbone resnet18", "timm", "timm"),
        ("kinship eval {families}", "scipy", "kinship"),
    ],
)
def test_missing_extra(
    cli, monkeypatch, people, strangers, families, finished_run, tmp_path, command, module, extra
):
    for name in {module, *(x for x in sys.modules if x.startswith(f"{module}."))}:
        monkeypatch.setitem(sys.modules, name, None)
    paths = {"people": people, "strangers": strangers, "families": families, "run": finished_run}
    arguments = (word.format(**paths, out=tmp_path / "out") for word in command.split())
    cli(*arguments, fails=f"-m pip install 'mlff[{extra}]'")

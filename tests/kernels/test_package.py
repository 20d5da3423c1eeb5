"""Importing, linking and the self-check."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mlff_kernels as mk
from mlff_kernels import __main__ as self_check
from mlff_kernels import backends, torch_internals
from mlff_kernels.ops.subspace_fuse import op

from .cases import fusion_inputs


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("order", ["torch, mlff_kernels", "mlff_kernels, torch"])
def test_one_openmp_runtime_and_a_light_import(order):
    result = python(
        f"import sys, {order}\n"
        "assert not {'triton', 'mlff', 'torch._dynamo'} & set(sys.modules)\n"
        "print(*{line.split()[-1] for line in open('/proc/self/maps') if 'libgomp' in line})"
    )
    assert len(result.stdout.split()) == 1, result


def test_native_modules_link_neither_pytorch_nor_a_driver():
    modules = list(Path(mk.__file__).parent.glob("_c*.so"))
    assert modules
    for module in modules:
        libraries = subprocess.check_output(["ldd", module], text=True)
        assert not any(name in libraries for name in ("libtorch", "libc10", "libcuda"))


@pytest.mark.skipif(
    not backends.HAS_CUDA_MODULE or torch.cuda.is_available(), reason="needs no GPU"
)
def test_cuda_module_reports_a_missing_driver():
    from mlff_kernels import _cuda

    with pytest.raises(RuntimeError, match="CUDA failed to query the device"):
        inputs = op.Inputs(*fusion_inputs())
        arguments = op.native_arguments(inputs, None, torch.float32) | {"fused": None}
        _cuda.fusion_forward(
            arguments | dict.fromkeys(["device", "stream", "tf32", "workspace"], 0)
        )


def test_instruction_set_from_the_environment():
    code = "from mlff_kernels import native; print(native.cpu.instruction_set())"
    assert python(code, MLFF_CPU_ISA="portable").stdout == "portable\n"
    assert "MLFF_CPU_ISA: got 'mmx', expected one that" in python(code, MLFF_CPU_ISA="mmx").stderr


def test_no_private_name_has_needed_its_stand_in():
    assert torch_internals.INTACT
    found = {name: x for name, x in vars(torch_internals).items() if callable(x)}
    stand_ins = {name for name, x in found.items() if getattr(x, "__name__", "") == "<lambda>"}
    assert stand_ins <= (set() if torch.version.cuda else {"current_stream"})


@pytest.mark.parametrize(
    ("name", "intact"),
    [("_C._functorch.is_legacy_batchedtensor", False), ("_C._len_torch_dispatch_stack", True)],
)
def test_a_private_name_may_disappear(name, intact):
    result = python(
        f"import torch; gone = torch.{name}; del torch.{name}\n"
        "import mlff_kernels as mk\n"
        f"torch.{name} = gone  # PyTorch itself still needs it\n"
        "x = torch.eye(2).requires_grad_()\n"
        "mk.margin_loss(x, torch.eye(2), torch.arange(2), scale=1, margin=1).backward()\n"
        "print(x.grad.tolist())"
    )
    assert result.stdout == "[[0.0, 0.25], [0.25, 0.0]]\n"
    assert (f"has no torch.{name}, so mlff_kernels runs its reference" in result.stderr) != intact


def test_private_names_are_in_one_file():
    for file in Path(mk.__file__).parent.rglob("*.py"):
        found = re.findall(
            r"\b(?:torch|triton|tl|dist|forward_ad)(?:\.\w+)*\._[A-Za-z]\w*", file.read_text()
        )
        assert not found or file.name == "torch_internals.py", file


def test_every_operator_has_the_same_files():
    for file in Path(mk.__file__).parent.glob("ops/*/op.py"):
        names = {x.stem for x in file.parent.glob("*.py")}
        assert names - {"cuda"} == {"__init__", "op", "cpu", "torch", "triton"}


def test_available_backends():
    assert mk.available_backends("cpu", torch.float64) == ["cpu", "torch", "reference"]
    assert mk.available_backends("meta") == ["reference"]


def test_self_check(monkeypatch, capsys):
    assert self_check.main() == 0
    monkeypatch.setattr(self_check, "LIMITS", {torch.float32: 1e-4})
    monkeypatch.setattr(mk, "subspace_fuse", lambda *x, **_: mk.reference.subspace_fuse(*x) * 1.001)
    assert self_check.main() == 1
    assert "MISMATCH" in capsys.readouterr().out

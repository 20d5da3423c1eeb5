"""Importing, linking and the self-check."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mlff_kernels as mk
from mlff_kernels import __main__ as self_check
from mlff_kernels import backends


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
        _cuda.fusion_forward([0] * 5, [1] * 7, 0, 0, False, 0)


def test_instruction_set_from_the_environment():
    code = "from mlff_kernels import native; print(native.cpu.instruction_set())"
    assert python(code, MLFF_CPU_ISA="portable").stdout == "portable\n"
    assert "MLFF_CPU_ISA: got 'mmx', expected one that" in python(code, MLFF_CPU_ISA="mmx").stderr


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of PyTorch")
def test_private_cuda_functions_exist():
    assert callable(torch._C._cuda_getDevice) and callable(torch._C._cuda_getCurrentRawStream)


def test_available_backends():
    assert mk.available_backends("cpu", torch.float64) == ["cpu", "reference"]
    assert mk.available_backends("meta") == ["reference"]


def test_self_check(monkeypatch, capsys):
    assert self_check.main() == 0
    monkeypatch.setattr(self_check, "subspace_fuse", lambda *x, **_: mk.subspace_fuse(*x) * 1.001)
    assert self_check.main() == 1
    assert "MISMATCH" in capsys.readouterr().out

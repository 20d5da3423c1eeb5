"""Every Triton kernel's compiled IR, executed without a GPU."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mlff_kernels as mk

from .support import compiling_environment

pytest.importorskip("ttsem", reason="docs/development.md says how to install it")
pytestmark = pytest.mark.offline_gpu


def test_in_bfloat16_and_under_autocast(pytestconfig):
    command = [sys.executable, "-m", "tests.kernels.offline_gpu.execute"]
    output = subprocess.check_output(
        command, cwd=pytestconfig.rootpath, env=compiling_environment()
    )
    ran = {mode: set(names) for mode, names in json.loads(output).items()}
    source = "".join(file.read_text() for file in Path(mk.__file__).parent.rglob("triton*.py"))
    kernels = set(re.findall(r"^def (\w+_kernel)\(", source, re.MULTILINE))
    not_for_bfloat16 = {"unit_kernel", "product_kernel"}
    assert ran["autocast"] == kernels - not_for_bfloat16
    assert ran["bfloat16"] == ran["autocast"] - {"cast_kernel"}
    assert ran["other"] >= not_for_bfloat16

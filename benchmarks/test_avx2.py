"""Float32 races with both sides held to AVX2, where the peers' products are as fast as ours.

Libraries read their instruction set once, so the races run in a process of their own.
"""

import json
import subprocess
import sys

import pytest

from mlff_kernels import native

from . import machine

SUITES = {
    "losses": ["test_margin.py", "-k", "cpu and float32 and (test_margin_loss or test_head)"],
    "interfaces": ["test_interfaces.py"],
}


@pytest.mark.skipif("avx2" not in native.cpu.instruction_sets(), reason="needs AVX2")
@pytest.mark.parametrize("suite", SUITES)
def test_avx2(benchmark, keep, pytestconfig, tmp_path, suite):
    (file, *selection), results = SUITES[suite], tmp_path / "results.json"
    command = [sys.executable, "-m", "pytest", f"benchmarks/{file}", "--benchmark-only", *selection]
    command += [f"--results={results}", f"--shape-seed={pytestconfig.getoption('--shape-seed')}"]
    command += ["--quick"] * pytestconfig.getoption("--quick")
    environment = machine.avx2_environment(tmp_path.parent / "inductor")
    benchmark.pedantic(
        subprocess.check_call, (command,), {"cwd": pytestconfig.rootpath, "env": environment}
    )
    keep(json.loads(results.read_text()))

"""Every Triton candidate, compiled for GPUs that need not be present."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("triton")
from .offline_gpu import SHARED_MEMORY
from .offline_gpu.problems import SETS
from .support import compiling_environment

pytestmark = pytest.mark.offline_gpu
AUTOCAST = ["usual", "ragged", "others"]
# sm_89 has the least shared memory, and sm_90 has other tensor-core instructions.
QUICK = {89: [*AUTOCAST, "usual float32", "usual TF32"], 90: AUTOCAST}
PLAN = dict.fromkeys(SHARED_MEMORY, tuple(SETS)) if os.environ.get("MLFF_THOROUGH") else QUICK


@pytest.fixture(scope="module")
def compiled(pytestconfig):
    def compile_for(arch):
        command = [sys.executable, "-m", "tests.kernels.offline_gpu.compile", str(arch)]
        return json.loads(
            subprocess.check_output(
                [*command, *PLAN[arch]], cwd=pytestconfig.rootpath, env=compiling_environment()
            )
        )

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(PLAN, pool.map(compile_for, PLAN), strict=True))


@pytest.mark.parametrize("arch", PLAN)
def test_fits_shared_memory_and_registers(compiled, arch):
    assert len(compiled[arch]) >= 45
    assert [k for k in compiled[arch] if k["shared"] > SHARED_MEMORY[arch] or k["spilled"]] == []


@pytest.mark.parametrize("arch", PLAN)
def test_products_use_tensor_cores(compiled, arch):
    for kernel in compiled[arch]:
        tile = kernel["constants"]
        if tile.get("DEPTH"):  # with all scores kept, their gradient needs no product
            assert kernel["mma"], kernel
            rows = tile.get("ROWS") or tile["SAMPLES"] * tile.get("LEVELS", 1)
            if arch == 90 and rows >= 64:
                assert kernel["mma"] == ["wgmma"], kernel


def test_a_repeated_launch_is_the_one_that_triton_would_make(pytestconfig):
    command = [sys.executable, "-m", "tests.kernels.offline_gpu.repeat"]
    result = subprocess.run(
        command,
        cwd=pytestconfig.rootpath,
        env=compiling_environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr

"""The CUDA kernels without a GPU: their numbers on the host, and what nvcc makes of them."""

import platform
import re
import shutil
import subprocess

import pytest

from . import cuda_on_host

pytestmark = pytest.mark.offline_gpu
CSRC = cuda_on_host.ROOT / "csrc"


@pytest.fixture(scope="module")
def bindings(tmp_path_factory):
    version = subprocess.check_output(["g++", "-dumpversion"], text=True)
    if int(version.split(".")[0]) < (12 if platform.machine() == "x86_64" else 13):
        pytest.skip("this g++ has no _Float16")
    return cuda_on_host.compile_bindings(tmp_path_factory.mktemp("bindings"))


def test_numbers_under_address_sanitizer(bindings, tmp_path):
    result = cuda_on_host.run(cuda_on_host.build(CSRC, bindings, tmp_path), "all")
    assert result.returncode == 0, result.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("right", "wrong", "symptom"),
    [
        ("line < lines ?", "line <= lines ?", "heap-buffer-overflow"),
        ("__syncthreads();  // this step's", "//", "AssertionError: result"),
    ],
    ids=["read out of bounds", "barrier removed"],
)
def test_planted_fault_is_caught(bindings, tmp_path, right, wrong, symptom):
    csrc = shutil.copytree(CSRC, tmp_path / "csrc")
    source = (csrc / "cuda/tile.cuh").read_text()
    assert source.count(right) == 1
    (csrc / "cuda/tile.cuh").write_text(source.replace(right, wrong))
    assert symptom in cuda_on_host.run(cuda_on_host.build(csrc, bindings, tmp_path), "one").stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("arch", [80, 90])
def test_tensor_cores_wide_loads_and_no_spills(arch, tmp_path):
    ptx, flags = tmp_path / "fusion.ptx", ["nvcc", f"-arch=sm_{arch}", "-std=c++17"]
    subprocess.run([*flags, "-ptx", CSRC / "cuda/fusion.cu", "-o", ptx], check=True)
    for instruction in (
        r"wmma\.mma.*f32\.f32",
        r"wmma\.mma.*bf16",
        r"wmma\.mma.*tf32",
        r"cp\.async.* 16",
    ):
        assert re.search(instruction, ptx.read_text())
    report = subprocess.check_output(
        [*flags, "-cubin", "-Xptxas=-v", ptx, "-o", tmp_path / "fusion.cubin"],
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert re.findall(r"(\d+) bytes spill stores", report) == ["0"] * 8

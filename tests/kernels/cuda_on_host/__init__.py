"""Builds csrc/cuda for the host, and runs checks on it under AddressSanitizer."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
CHUNK_VALUES = 4096  # small, so that small batches take several chunks


def compile_bindings(folder):
    output = folder / "module.o"
    includes = f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"
    source = ROOT / "csrc/cuda/module.cpp"
    subprocess.run(
        ["g++", "-std=c++20", "-fPIC", *includes, "-c", source, "-o", output], check=True
    )
    return output


def build(csrc, bindings, folder):
    module = folder / "_cuda.so"
    flags = ["-std=c++20", "-O1", "-g1", "-fPIC", "-shared", "-pthread", "-fsanitize=address"]
    flags += [f"-DMLFF_CHUNK_VALUES={CHUNK_VALUES}", "-include", HERE / "emulation.h"]
    subprocess.run(
        ["g++", *flags, bindings, "-x", "c++", csrc / "cuda/fusion.cu", "-o", module], check=True
    )
    return module


def run(module, cases):
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(
        [sys.executable, "-m", f"{__name__}.checks", module, cases],
        cwd=ROOT,
        env=os.environ | environment,
        text=True,
        capture_output=True,
        timeout=900,
    )

"""Builds the native modules. Neither links PyTorch, so one build serves every version of it."""

import os
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

NVCC = shutil.which("nvcc")
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprfchw"]
# Plainest first: where several objects define one inline function, the linker keeps the first.
INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512, "avx512_bf16": [*AVX512, "-mavx512bf16"]}
KERNEL_FLAGS = ["-O2", "-ffp-contract=fast", "-fno-strict-aliasing", "-fopenmp", "-fno-wrapv"]


class BuildExt(build_ext):
    def build_extension(self, ext: Extension) -> None:
        cuda = ext.name.endswith("_cuda")
        ext.extra_objects = self.compile_cuda_kernels() if cuda else self.compile_cpu_kernels(ext)
        super().build_extension(ext)

    def compile_cpu_kernels(self, ext: Extension) -> list[str]:
        def compile_for(name: str) -> str:
            return self.compiler.compile(
                ["csrc/cpu/kernels.cpp"],
                output_dir=str(Path(self.build_temp, name)),
                macros=[("MLFF_ISA", name)],
                extra_postargs=[*ext.extra_compile_args, *KERNEL_FLAGS, *INSTRUCTION_SETS[name]],
            )[0]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(compile_for, INSTRUCTION_SETS))

    def compile_cuda_kernels(self) -> list[str]:
        archs = [int(arch) for arch in re.findall(r"sm_(\d+)\b", nvcc("--list-gpu-code"))]
        # Code for sm_X0 also runs on sm_X1 to sm_X9; the PTX serves GPUs newer than this nvcc.
        archs = sorted(a for a in archs if a in (86, 89) or (a >= 80 and a % 10 == 0))
        targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
        targets.append(f"-gencode=arch=compute_{archs[-1]},code=compute_{archs[-1]}")
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        output = str(Path(self.build_temp, "fusion.cu.o"))
        flags = ["-std=c++17", "-O3", "--threads=0", "-Xcompiler=-fPIC,-fvisibility=hidden"]
        nvcc(*flags, *targets, "-c", "csrc/cuda/fusion.cu", "-o", output)
        return [output]


def nvcc(*arguments: str, stream: str = "stdout") -> str:
    result = subprocess.run([NVCC, *arguments], text=True, capture_output=True, check=False)
    if result.returncode:
        raise CompileError(f"{NVCC} {' '.join(arguments)} failed:\n{result.stderr}")
    return getattr(result, stream)


def cuda_library_folders() -> list[str]:
    """Asks nvcc, because the one on the path may be a link or a wrapper script."""
    plan = nvcc("--dryrun", "csrc/cuda/fusion.cu", stream="stderr")
    folders = re.findall(r'-L"?([^"\s]+)', plan)
    return folders + [f"{top}/lib" for top in re.findall(r"#\$ TOP=(.+)", plan)]


def sources(folder: str) -> list[str]:
    return sorted(str(path) for name in ("common", folder) for path in Path("csrc", name).iterdir())


extensions = [
    Pybind11Extension(
        "mlff_kernels._cpu",
        ["csrc/cpu/module.cpp", "csrc/cpu/workspace.cpp"],
        depends=sources("cpu"),
        cxx_std=17,
        extra_link_args=["-fopenmp"],
    )
]
if NVCC:
    extensions.append(
        Pybind11Extension(
            "mlff_kernels._cuda",
            ["csrc/cuda/module.cpp"],
            depends=sources("cuda"),
            cxx_std=17,
            # The static runtime loads the driver on first use, so the module imports without one.
            libraries=["cudart_static", "dl", "rt", "pthread"],
            library_dirs=cuda_library_folders(),
            extra_link_args=["-Wl,--exclude-libs,ALL"],
        )
    )
setup(ext_modules=extensions, cmdclass={"build_ext": BuildExt})

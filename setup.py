"""Builds the native modules. Neither links PyTorch, so one build serves every version of it.

Where they cannot be built, the package is pure Python, and its `torch` back end serves.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, CompileError

NVCC = shutil.which("nvcc")
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprfchw"]
# Plainest first: where several objects define one inline function, the linker keeps the first.
PORTABLE: dict[str, list[str]] = {"portable": []}
X86_64 = PORTABLE | {"avx2": AVX2, "avx512": AVX512, "avx512_bf16": [*AVX512, "-mavx512bf16"]}
KERNEL_FLAGS = ["-O2", "-ffp-contract=fast", "-fno-strict-aliasing", "-fno-wrapv", "-Wno-psabi"]
WITHOUT = "To install without the native kernels, which is slower on a CPU, set MLFF_NATIVE=0."


def find_compiler() -> str | None:
    """The one that CXX names; or else the one that built Python, or any of the usual ones."""
    usual = sysconfig.get_config_var("CXX"), "g++", "clang++", "c++"
    commands = [os.environ["CXX"]] if os.environ.get("CXX") else filter(None, usual)
    return next((x for x in commands if shutil.which(shlex.split(x)[0])), None)


class BuildExt(build_ext):
    def build_extension(self, ext: Extension) -> None:
        cuda = ext.name.endswith("_cuda")
        try:
            objects = self.compile_cuda_kernels() if cuda else self.compile_cpu_kernels(ext)
            ext.extra_objects = objects
            super().build_extension(ext)
        except CCompilerError as error:
            raise CompileError(f"cannot build {ext.name}: {error}\n{WITHOUT}") from error

    def compile_cpu_kernels(self, ext: Extension) -> list[str]:
        # The compiler's target, which in a cross build is not this machine.
        target = subprocess.run(
            [*self.compiler.compiler_cxx, "-dumpmachine"], capture_output=True, check=False
        )
        builds = X86_64 if target.stdout.startswith(b"x86_64") else PORTABLE

        def compile_for(name: str) -> str:
            return self.compiler.compile(
                ["csrc/cpu/kernels.cpp"],
                output_dir=str(Path(self.build_temp, name)),
                macros=[("MLFF_ISA", name)],
                extra_postargs=[*ext.extra_compile_args, *KERNEL_FLAGS, *builds[name]],
            )[0]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(compile_for, builds))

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


def native_modules() -> list[Extension]:
    """Only on Linux: MSVC cannot compile the sources, and macOS has no OpenMP runtime to link."""
    if os.environ.get("MLFF_NATIVE") == "0" or sys.platform != "linux":
        return []
    if not (compiler := find_compiler()):
        print("Found no C++ compiler, so the native kernels are left out.", file=sys.stderr)
        return []
    os.environ["CXX"] = compiler  # where setuptools looks for it
    cpu = Pybind11Extension(
        "mlff_kernels._cpu",
        ["csrc/cpu/module.cpp", "csrc/cpu/workspace.cpp"],
        depends=sources("cpu"),
        cxx_std=17,
        libraries=[":libgomp.so.1"],  # for clang too; csrc/cpu/openmp.h says why
    )
    if not NVCC:
        return [cpu]
    cuda = Pybind11Extension(
        "mlff_kernels._cuda",
        ["csrc/cuda/module.cpp"],
        depends=sources("cuda"),
        cxx_std=17,
        # The static runtime loads the driver on first use, so the module imports without one.
        libraries=["cudart_static", "dl", "rt", "pthread"],
        library_dirs=cuda_library_folders(),
        extra_link_args=["-Wl,--exclude-libs,ALL"],
    )
    return [cpu, cuda]


setup(ext_modules=native_modules(), cmdclass={"build_ext": BuildExt})

"""Settings of the whole process that make it faster."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def reuse_freed_memory() -> None:
    """glibc would hand each batch's activations back to the system, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(TRIM_THRESHOLD, 1 << 30)
        ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 32 << 20)


@contextmanager
def whole_program() -> Iterator[None]:
    """For a block after which the process ends. Python would spend part of a short command on
    searching PyTorch's objects for garbage: while importing them, and again at the exit."""
    reuse_freed_memory()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.freeze()

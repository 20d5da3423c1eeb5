"""Settings of the whole process. The command line keeps them; a library call restores them."""

import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
NO_TELEMETRY = "ORT_DISABLE_TELEMETRY", "1"  # ONNX Runtime reads it when it is imported


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """glibc would hand each batch's activations back to the system, and fault them in again.

    Its thresholds cannot be read. Left alone it raises them as large blocks are freed, up to 32 and
    64 MB, so those are what it gets back. Thresholds that the user has set are not touched.
    """
    tuned = "malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        f"MALLOC_{name}_THRESHOLD_" in os.environ for name in ("TRIM", "MMAP")
    )
    if tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        libc.mallopt(TRIM_THRESHOLD, 64 << 20)


@contextmanager
def environment_variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before


@contextmanager
def only_errors_from(logger: str) -> Iterator[None]:
    before = logging.getLogger(logger).level
    logging.getLogger(logger).setLevel(logging.ERROR)
    try:
        yield
    finally:
        logging.getLogger(logger).setLevel(before)


@contextmanager
def whole_program() -> Iterator[None]:
    """For a block after which the process ends. Python would spend part of a short command on
    searching PyTorch's objects for garbage: while importing them, and again at the exit."""
    os.environ.update([NO_TELEMETRY])
    gc.set_threshold(200_000)
    try:
        with reusing_freed_memory():
            yield
    finally:
        if "triton" not in sys.modules:  # whose bindings would list every frozen object as a leak
            gc.freeze()

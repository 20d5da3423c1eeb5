"""Keeps PyTorch's threads to the cores that other programs leave free.

Its threads spin while they wait for each other. If one of them shares a core with a busy program,
every operation waits for that one's turn, and a step takes many times as long as on fewer threads.
Only Linux tells which cores are ours and how busy each is, so elsewhere the threads stay.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

log = logging.getLogger(__name__)

WINDOW_SECONDS = 0.5  # the kernel counts in hundredths


def others_seconds(cores: set[int]) -> float:
    """How long other processes have run on these cores, but for those that yield to all."""
    try:
        rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    except OSError:
        return 0
    names = {f"cpu{core}" for core in cores}
    ticks = sum(
        int(row[1]) + int(row[3]) for row in rows if row and row[0] in names
    )  # user, system
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


@contextmanager
def sharing_cores(fixed: int = 0) -> Iterator[Callable[[], None]]:
    """Yields a function to call between steps. With `fixed` threads it does nothing, and neither
    does it off the main thread, where calls could overlap and undo each other's restoring."""
    allowed = torch.get_num_threads()
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    adapts = not fixed and allowed > 1 and not torch.are_deterministic_algorithms_enabled()
    adapts &= bool(cores) and threading.current_thread() is threading.main_thread()
    since, before, said = time.monotonic(), others_seconds(cores) if adapts else 0, False

    def adapt() -> None:
        nonlocal since, before, said
        if not adapts or (now := time.monotonic()) - since < WINDOW_SECONDS:
            return
        busy = math.floor(((seconds := others_seconds(cores)) - before) / (now - since) + 0.5)
        threads = min(allowed, max(1, len(cores) - busy)) if busy > 0 else allowed
        since, before = now, seconds
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
            if not said:
                log.info("Other programs are busy, so using fewer threads.")
                said = True

    if fixed:
        torch.set_num_threads(fixed)
    try:
        yield adapt
    finally:
        if torch.get_num_threads() != allowed:
            torch.set_num_threads(allowed)

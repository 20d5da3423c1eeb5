"""`python -m tests.as_windows COMMAND...` runs `mlff` commands under some of Windows's limits.

It runs on Linux, and is no stand-in for a run on Windows: other libraries are not simulated.
"""

import errno
import fcntl
import importlib
import io
import os
import pkgutil
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

# They choose their own code by the platform.
import filelock  # noqa: F401
import torch  # noqa: F401
import tqdm.auto  # noqa: F401

ABSENT_MODULES = "fcntl", "resource", "mlff_kernels._cpu", "mlff_kernels._cuda"
ABSENT_NAMES = "O_DIRECTORY", "fork", "sched_getaffinity", "setpgrp", "sysconf"
FORBIDDEN = re.compile(r'[<>:"|?*]|[. ]$')


def is_ours():
    """Whether the nearest caller outside the standard library is this project."""
    frame = sys._getframe(1)
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in {"__main__", *sys.stdlib_module_names}:
            return package in ("mlff", "mlff_kernels")
        frame = frame.f_back
    return False


def files_in_use():
    with open("/proc/self/maps", encoding="utf-8") as maps:  # noqa: PTH123
        used = {line.split(maxsplit=5)[-1].strip() for line in maps}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            used.add(str(link.readlink()))
    return used


def refuse(why, path):
    """Not an OSError, which the code under test might catch."""
    raise SystemExit(f"Windows {why}: {path}")


def audit(event, arguments):
    if event not in ("open", "os.mkdir", "os.rename", "os.remove", "shutil.rmtree"):
        return
    if sys._getframe(1).f_code is files_in_use.__code__ or not is_ours():
        return
    names = arguments[: 1 + (event == "os.rename")]
    for path in (Path(os.fsdecode(x)) for x in names if not isinstance(x, int)):
        if FORBIDDEN.search(path.name):
            refuse("forbids the name", path)
        if event == "open":
            if path.is_relative_to("/proc"):
                refuse("has no such file", path)
            if path.is_dir() and sys._getframe(1).f_globals["__name__"] != "shutil":
                refuse("cannot open a folder", path)
        elif event != "os.mkdir" and any(
            Path(x).is_relative_to(path.resolve()) for x in files_in_use()
        ):
            refuse("cannot replace or remove what is open or mapped", path)


def fsync(file, real=os.fsync):
    if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Windows flushes only what is open for writing")
    real(file)


def main():
    sys.modules.update(dict.fromkeys(ABSENT_MODULES))
    with mock.patch.object(sys, "platform", "win32"):
        for package in map(importlib.import_module, ("mlff_kernels", "mlff")):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                if not re.search("triton|cuda|_cpu", module.name):
                    importlib.import_module(module.name)
    for name in ABSENT_NAMES:
        delattr(os, name)
    os.process_cpu_count = os.cpu_count  # as it is where there is no sched_getaffinity
    os.fsync = fsync
    # The default depends on the user's language, so only what is ASCII is safe in it.
    io.text_encoding = lambda name, *_: name or ("ascii" if is_ours() else "utf-8")
    sys.addaudithook(audit)
    sys.modules["mlff.data.loading"].CACHE_BYTES = 0  # so that training needs its loaders
    for line in sys.argv[1:]:
        try:
            status = sys.modules["mlff.cli"].main(shlex.split(line))
        except SystemExit as stop:  # as after --help
            status = stop.code
        if status:
            sys.exit(f"mlff {line}: {status}")


if __name__ == "__main__":
    main()

"""Choices of route on disk, a file each, so that processes agree and start fast.

Nothing depends on them: a file that cannot be read is replaced, and one that cannot be written is
done without.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

from . import gpu
from .routes import Problem, Route
from .trials import Outcome

VERSION = 1
DAMAGE = OSError, ValueError, LookupError, TypeError, RecursionError


class Choice(NamedTuple):
    route: Route
    outcomes: list[Outcome]


def folder() -> Path:
    # Unlike Path.home(), expanduser does not raise for a user who has no home.
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("MLFF_CACHE_DIR") or Path(caches, "mlff"), "routes")


@functools.cache
def setting(device: torch.device) -> str:
    """The card, and the software that its results and timings depend on."""
    package = Path(__file__).parents[1]
    code = hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.glob("_cuda.*")]):
        code.update(path.read_bytes())
    triton = [found.version for found in importlib.metadata.distributions(name="triton")]
    # Triton needs one to start, so a choice made without it must not outlast its install.
    compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return ", ".join(
        [
            torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            f"PyTorch {torch.__version__}",
            f"CUDA {torch.version.cuda}",
            f"Triton {triton[0]}" if triton else "no Triton",
            "a C compiler" if compiler else "no C compiler",
            f"kernels {code.hexdigest()[:12]}",
        ]
    )


def _load(path: Path) -> tuple[dict[str, str], Choice] | None:
    try:
        stored = json.loads(path.read_bytes())
        content = stored["content"]
        if stored["version"] != VERSION or stored["checksum"] != _digest(content):
            return None
        outcomes = [Outcome(Route(*route), *rest) for route, *rest in content["outcomes"]]
        return content["key"], Choice(Route(*content["route"]), outcomes)
    except DAMAGE:
        return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def stored_choices(device: torch.device) -> list[tuple[dict[str, str], Choice]]:
    """Those made for this card and software, each with what it was made for."""
    found = filter(None, map(_load, sorted(folder().glob("*.json"))))
    return [(key, choice) for key, choice in found if key["setting"] == setting(device)]


class Entry:
    def __init__(
        self, operator: str, backends: tuple[str, ...], device: torch.device, problem: Problem
    ) -> None:
        modes = {
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "TF32": gpu.allows_tf32(problem.dtype),
        }
        self.key = {
            "setting": setting(device),
            "operator": operator,
            "backends": ", ".join(backends),
            "problem": repr(problem),
            "modes": ", ".join(name for name, on in modes.items() if on),
        }
        self.path = folder() / f"{_digest(self.key)}.json"

    def read(self) -> Choice | None:
        found = _load(self.path)
        return found[1] if found and found[0] == self.key else None

    def write(self, choice: Choice) -> Choice:
        """Returns the choice to follow: another process's, if that was stored first."""
        content = {"key": self.key, "route": choice.route, "outcomes": choice.outcomes}
        text = json.dumps({"version": VERSION, "checksum": _digest(content), "content": content})
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.path.parent) as scratch:
                draft = Path(scratch, "draft")
                draft.write_text(text)
                try:
                    self.path.hardlink_to(draft)  # unlike a rename, this never replaces a file
                except OSError:
                    if first := self.read():
                        return first
                    draft.replace(self.path)
        return choice

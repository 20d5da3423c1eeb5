"""The recipes of docs/extending.md work in a copy of the packages."""

import os
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import mlff
import mlff_kernels
from mlff.data.synthetic import synthetic_faces

from ..faces.conftest import write_people
from .support import ROOT, blocks

PAGE = "docs/extending.md"


def follow_the_recipes():
    """A `py` block is added to the file that its first line names. In a `diff`, each new line goes
    below the line before it."""
    for code in blocks(PAGE, "py"):
        with Path(code.splitlines()[0].removeprefix("# ")).open("a", encoding="utf-8") as file:
            file.write(code)
    for diff in blocks(PAGE, "diff"):
        header, *changes = diff.splitlines()
        path = Path(header.removeprefix("--- "))
        lines = path.read_text(encoding="utf-8").splitlines()
        for before, line in pairwise(changes):
            if line.startswith("+"):
                lines.insert(lines.index(before[1:]) + 1, line[1:])
        path.write_text("\n".join(lines), encoding="utf-8")


def test_recipes():
    pytest.importorskip("sklearn")
    for package in mlff, mlff_kernels:
        shutil.copytree(Path(package.__file__).parent, package.__name__)
    follow_the_recipes()
    write_people(Path("faces"), synthetic_faces(6, 4))
    for name, photo in zip(("ann.png", "new.png"), sorted(Path("faces").glob("*/*")), strict=False):
        shutil.copyfile(photo, name)
    np.save("eigenfaces.npy", np.random.default_rng(0).normal(size=(64, 3 * 32 * 32)))
    # With -c, Python looks in the working folder first, and so finds the copy.
    code = f"from tests.docs.support import check_page; check_page({PAGE!r})"
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr

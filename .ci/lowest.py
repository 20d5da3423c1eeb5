"""Prints the lowest version that pyproject.toml allows of each dependency, extras included."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
groups = project["dependencies"], *(x for name, x in extras.items() if name not in ("all", "test"))
for requirement in sorted({requirement for group in groups for requirement in group}):
    name, bound = requirement.split(">=")  # fails for one that has no lower bound
    print(f"{name}=={bound.partition(',')[0]}")

"""Settings in TOML files: a user's, and the one in which a run keeps its own."""

import os
import re
import tomllib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..errors import MlffError
from ..files import StrPath, open_text, replacing
from ..models.backbones.timm import HUB_PREFIXES
from .settings import Resolved, Settings, check_names

VERSION = 3
HEADING = "# MLFF run, format version {}\n"
FILES = "people", "weights", "validate", "detector"
# What earlier versions did, which had no setting for it.
BEFORE_VERSION3 = {"template": "equation-8", "reuse": "backbone", "pretrained_rate": 1.0}
SELECTING = "people", "label_column"  # a checkpoint knows whether they give its photos and people
MACHINES = "device", "precision", "workers"  # unless they were given, they follow the machine
# Version 1 has no heading, and has these as comments whether they were given or chosen.
VERSION1 = re.compile(
    r'^# precision = "(\w+)"\n(?:# device = "(.*)"\n)?backend = .*\n# workers', re.M
)


def with_whole_paths(values: dict[str, Any], beside: Path | None = None) -> dict[str, Any]:
    """Each file is the one `beside` a config if it is there, or else from the working folder."""
    whole = dict(values)
    for name in FILES:
        if isinstance(path := values.get(name), str) and path and not path.startswith(HUB_PREFIXES):
            near = beside is not None and os.path.lexists(beside / path)
            whole[name] = os.path.abspath(beside / path if beside and near else path)  # noqa: PTH100
    return whole


def read_config(path: StrPath) -> dict[str, Any]:
    with open_text(path) as file:
        text = file.read()
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise MlffError(f"{path}: this is not valid TOML: {error}") from error
    named = {name.lower().replace("-", "_"): x for name, x in values.items()}
    if len(named) < len(values):
        raise MlffError(f"{path}: a setting is given twice, in different spellings")
    return with_whole_paths(check_names(named, str(path)), Path(path).parent)


def read_run_config(path: Path) -> dict[str, Any] | None:
    """None if there is no file, or if it is not one that a run wrote."""
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    if heading := re.search(HEADING.format(r"(\d{1,9})"), text):
        if int(heading[1]) > VERSION:
            raise MlffError(f"{path}: format version {heading[1]} needs a newer MLFF")
        return (BEFORE_VERSION3 if int(heading[1]) < 3 else {}) | read_config(path)
    if found := VERSION1.search(text):
        # bfloat16 is what is chosen where it is fast, so it can be left open.
        given = {"precision": found[1] != "bfloat16" and found[1], "device": found[2]}
        return BEFORE_VERSION3 | {name: x for name, x in given.items() if x} | read_config(path)
    if any(path.parent.glob("checkpoints/step-*/progress.json")) and text:
        return BEFORE_VERSION3 | read_config(path)  # a run's, whose comments were edited away
    return None


def write_run_config(path: Path, given: Settings, resolved: Resolved | None = None) -> None:
    """The settings as they were given and, once they are known, those that were chosen."""
    chosen = asdict(resolved) if resolved else {}
    open_here = [x for x in MACHINES if x in chosen and getattr(given, x) is None]
    kept = replace(given, **{name: x for name, x in chosen.items() if name not in open_here})
    remarks = "".join(f"# Chosen for the machine: {name} {chosen[name]}\n" for name in open_here)
    content = (HEADING.format(VERSION) + kept.toml() + remarks).encode(errors="replace")
    if not path.exists() or path.read_bytes() != content:
        with replacing(path) as draft:
            draft.write_bytes(content)


def resumed(saved: dict[str, Any], given: dict[str, Any], started: bool) -> dict[str, Any]:
    """The settings for resuming a run; raises if `given` would make it another run. Until it has
    `started` training, what it left open may still be given."""
    merged = dict(saved)
    for name, value in given.items():
        before = saved.get(name)
        if value is None:
            continue
        if name == "weights" and started and before and Path(before).name == Path(value).name:
            continue  # they may have moved, and are not read again
        free = Settings.__dataclass_fields__[name].metadata["free"]
        free |= started and (name in SELECTING or (name == "epochs" and value > (before or 0)))
        if not free and value != before and (started or before is not None):
            hint = "; it can only be given more" if name == "epochs" else ""
            raise MlffError(f"{name}: got {value!r}, but the run to resume has {before!r}{hint}")
        merged[name] = value
    return merged

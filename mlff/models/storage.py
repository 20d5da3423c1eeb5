"""Versioned safetensors files, for every kind of model. docs/formats.md describes them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import MlffError
from ..files import StrPath, replacing

VERSION = 1


def save_tensors(
    path: StrPath, kind: str, info: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    metadata = {"format": f"mlff {kind}", "version": str(VERSION), "info": json.dumps(info)}
    try:
        with replacing(path) as draft:
            save_file(
                {name: x.detach().cpu().contiguous() for name, x in tensors.items()},
                draft,
                metadata,
            )
    except SafetensorError as error:
        raise MlffError(f"{path}: cannot save the {kind}: {error}") from error


@contextmanager
def open_tensors(path: StrPath, kind: str) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Yields the info and the tensors. What goes wrong in using them is reported as damage."""
    if not Path(path).is_file():
        raise MlffError(f"{path}: there is no such {kind} file")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"mlff {kind}":
                raise MlffError(f"{path}: this is not an MLFF {kind}")
            if int(metadata["version"]) > VERSION:
                raise MlffError(f"{path}: format version {metadata['version']} needs a newer MLFF")
            names = file.keys()
            yield json.loads(metadata["info"]), {name: file.get_tensor(name) for name in names}
    except MlffError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise MlffError(f"{path}: this is not an MLFF {kind}, or it is damaged: {error}") from error


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in tensors.items() if name.startswith(start)}

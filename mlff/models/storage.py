"""Versioned safetensors files with checksums, for models and checkpoints. docs/formats.md
describes them."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import MlffError
from ..files import StrPath, check_replaceable, replacing, utf8_name

VERSION = 2
CAN_REPLACE_MAPPED = sys.platform != "win32"  # safetensors maps the files that it reads


@dataclass(frozen=True)
class Stored:
    version: int
    info: dict[str, Any]
    tensors: dict[str, Tensor]


def _checksum(info: str, tensors: Mapping[str, Tensor]) -> str:
    checksum = xxhash.xxh3_64(info.encode())
    for name, x in sorted(tensors.items()):
        checksum.update(f"{name} {x.dtype} {list(x.shape)}".encode())
        if x.numel():
            checksum.update(x.reshape(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def _separate(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as tied weights do."""
    separate, seen = {}, set()
    for name, tensor in tensors.items():
        x = tensor.detach().cpu().contiguous()
        separate[name] = x.clone() if x.untyped_storage().data_ptr() in seen else x
        seen.add(x.untyped_storage().data_ptr())
    return separate


def check_target(path: StrPath, kind: str) -> None:
    """Raises if saving there would replace a file of another kind."""

    def is_ours(existing: Path) -> bool:
        with utf8_name(existing) as name, safe_open(name, "pt") as file:
            return file.metadata()["format"] == f"mlff {kind}"

    check_replaceable(path, kind, is_ours)


def save_tensors(
    path: StrPath, kind: str, info: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    check_target(path, kind)
    text, tensors = json.dumps(info), _separate(tensors)
    metadata = {
        "format": f"mlff {kind}",
        "version": str(VERSION),
        "info": text,
        "checksum": _checksum(text, tensors),
    }
    try:
        with replacing(path, private=True) as draft, utf8_name(draft.parent) as folder:
            save_file(tensors, f"{folder}/{draft.name}", metadata)
    except SafetensorError as error:
        raise MlffError(f"{path}: cannot save the {kind}: {error}") from error


@contextmanager
def reporting_damage(path: StrPath, kind: str) -> Iterator[None]:
    try:
        yield
    except MlffError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise MlffError(f"{path}: this is not an MLFF {kind}, or it is damaged: {error}") from error


def read_safetensors(path: StrPath) -> tuple[dict[str, str], dict[str, Tensor]]:
    with utf8_name(path) as name, safe_open(name, "pt") as file:
        keys = file.keys()
        copy = not CAN_REPLACE_MAPPED
        return file.metadata() or {}, {x: file.get_tensor(x).to("cpu", copy=copy) for x in keys}


@contextmanager
def open_tensors(path: StrPath, kind: str) -> Iterator[Stored]:
    """What goes wrong in using the contents is reported as damage."""
    if not Path(path).is_file():
        raise MlffError(f"{path}: there is no such {kind} file")
    with reporting_damage(path, kind):
        metadata, tensors = read_safetensors(path)
        if metadata.get("format") != f"mlff {kind}":
            raise MlffError(f"{path}: this is not an MLFF {kind}")
        if (version := int(metadata["version"])) > VERSION:
            raise MlffError(f"{path}: format version {version} needs a newer MLFF")
        if version > 1 and metadata["checksum"] != _checksum(metadata["info"], tensors):
            raise MlffError(f"{path}: this {kind} is damaged: it does not match its checksum")
        yield Stored(version, json.loads(metadata["info"]), tensors)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def without_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Only those that have it."""
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in tensors.items() if name.startswith(start)}


def names_tensor(names: list[str]) -> Tensor:
    """A tensor, because millions of names would not fit the header."""
    return torch.frombuffer(bytearray(json.dumps(names).encode()), dtype=torch.uint8)


def names_of(tensor: Tensor) -> list[str]:
    return json.loads(tensor.numpy().tobytes())

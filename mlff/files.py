"""Reading text, and writing files so that neither a kill nor a slip loses the old one."""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from .errors import MlffError

StrPath = str | os.PathLike[str]


@contextmanager
def open_text(path: StrPath) -> Iterator[TextIO]:
    """UTF-8, or whichever Unicode encoding a byte-order mark names."""
    with Path(path).open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    try:
        with Path(path).open(encoding=encoding) as text:
            yield text
    except UnicodeError as error:
        raise MlffError(f"{path}: this is not UTF-8 or UTF-16 text; save it as UTF-8") from error


def sync(folder: Path) -> None:
    """Makes its new names outlast a power cut. Windows cannot open a folder."""
    if not hasattr(os, "O_DIRECTORY"):
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_replaceable(path: StrPath, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Raises if `path` holds anything but a file of this kind. `is_ours` may raise for no."""
    path = Path(path)
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        ours = path.is_file() and is_ours(path)
    except Exception:  # readers raise many kinds on a file of another format
        ours = False
    if not ours:
        raise MlffError(
            f"{path}: this exists and is not an MLFF {kind}, so it is not replaced; "
            "remove it or name another"
        )


@contextmanager
def replacing(path: StrPath, *, private: bool = False) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if the block succeeds.

    Only its owner can read a new `private` file. A file that is replaced keeps its permissions.
    """
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix[:16] if path.suffix.isascii() else ""  # some writers go by it
    draft = path.with_name(f".{secrets.token_hex(8)}{suffix}")
    try:
        draft.touch(0o600 if private else 0o666)
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as file:  # Windows flushes only what is open for writing
            draft.chmod(mode)
            os.fsync(file)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def utf8_name(path: StrPath) -> Iterator[str]:
    """A name for an existing file or folder, for native libraries that take only UTF-8 ones.

    Names that are not Unicode are Linux's: Python gives their bytes as lone surrogates.
    """
    if not re.search("[\udc80-\udcff]", os.fspath(path)):
        yield os.fspath(path)
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)

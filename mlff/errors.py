"""Failures that a user can cause and mend. The command line prints them as one line."""

import importlib
import shlex
import sys
from types import ModuleType


class MlffError(ValueError):
    """Bad input or settings. The message names the cause."""


class ImageError(MlffError):
    """One image cannot be used; others still can."""


class NoFaceError(ImageError):
    """The detector found no face in a photo."""


class PoorFaceError(ImageError):
    """A face is too blurred, small, noisy or dark to judge."""


class AmbiguousFaceError(ImageError):
    """A photo has several faces, and any of them could be the one that is meant."""


def install_hint(extra: str) -> str:
    """Naming this interpreter makes pip find the MLFF that is installed, and add to it."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"mlff[{extra}]"])


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MlffError(f"this needs {error.name}; run: {install_hint(extra)}") from error

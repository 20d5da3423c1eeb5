"""InsightFace's verification files, which are pickles, read without running anything in them."""

import codecs
import io
import pickle
import pickletools
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import MlffError
from .pairs import FOLDS, Pairs


class _Array:
    """Stands in for NumPy's classes, so that a pickle can neither call them nor size an array."""

    def __init__(self, *arguments: Any) -> None:
        self.data = next((x for x in arguments if isinstance(x, (bytes, bytearray))), b"")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.data = state[-1]

    def __bool__(self) -> bool:
        return any(self.data)


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        arrays = "ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar"
        if module.split(".")[0] == "numpy" and name in arrays:
            return _Array
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 stores bytes
            return lambda text, _: codecs.encode(text, "latin1")
        raise ValueError(f"it asks for {module}.{name}, but may hold only arrays")


def read_bin_pairs(file: Path) -> Pairs:
    """A pickle of (2N encoded images, N booleans). No code that it names is run."""
    data = file.read_bytes()
    try:
        # The unpickler allocates whatever sizes and memo slots a file claims, so check them first.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and argument > len(data):  # type: ignore[operator]
                raise ValueError("it claims more data than it has")
        encoded, flags = _ArraysOnly(io.BytesIO(data), encoding="bytes").load()
        images = [x.data if isinstance(x, _Array) else x for x in encoded]
        if isinstance(flags, _Array):  # of any item size
            flags = np.frombuffer(flags.data, np.uint8).reshape(len(images) // 2, -1).any(1)
        same = np.array([bool(x) for x in flags], bool)
        are_encoded = all(isinstance(x, (bytes, bytearray)) for x in images)
        if not are_encoded or len(images) != 2 * len(same):
            raise ValueError("expected two encoded images for each flag")
    except Exception as error:  # a damaged pickle raises many kinds
        raise MlffError(f"{file}: not an InsightFace verification file: {error}") from error
    pair = np.arange(len(same))
    folds = pair * FOLDS // max(1, len(same))
    return Pairs(list(map(bytes, images)), 2 * pair, 2 * pair + 1, same, folds, None)

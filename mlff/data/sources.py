"""Opens a data set: a folder of people, a list of paths and labels, or RecordIO."""

from pathlib import Path

from ..errors import MlffError
from ..files import StrPath
from .faces import Faces
from .folders import open_folder
from .lists import open_list
from .recordio import open_recordio


def open_faces(source: StrPath, *, label_column: str | int | None = None) -> Faces:
    """Opens a data set, without reading the photos of a folder or a list.

    Args:
        source: a folder with a sub-folder for each person, a list of paths and labels, or RecordIO.
        label_column: the title, or the number from 1, of a list's column of people. It is needed
            only where that is ambiguous.

    Returns:
        The photos with their `labels` [N], which number the `people`. `train`, `evaluate` and
        `calibrate` take it in place of a path.
    """
    return open_as_spelled(source, label_column).merge_spellings()


def open_as_spelled(
    source: StrPath, label_column: str | int | None = None, check_layout: bool = True
) -> Faces:
    """With a person for each spelling of a name."""
    path = Path(source)
    if not path.exists():
        raise MlffError(f"{path}: there is no such file or folder")
    if path.is_file() and path.suffix.lower() != ".rec":
        return open_list(path, None if label_column is None else str(label_column))
    if label_column is not None:
        raise MlffError(f"label_column: only a list has columns, and {path} is none")
    if path.is_file() or (path / "train.rec").exists():
        return open_recordio(path / "train.rec" if path.is_dir() else path)
    return open_folder(path, check_layout)


def as_faces(data: StrPath | Faces) -> Faces:
    return data if isinstance(data, Faces) else open_faces(data)

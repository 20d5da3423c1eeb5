"""What `--errors` writes: every score as a table, and the worst mistakes as a picture."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..data.images import Pixels
from ..errors import ImageError, MlffError
from ..files import StrPath, check_replaceable
from ..models.embedder import Embedder
from .contact_sheet import Card, draw_sheet, is_sheet
from .decisions import PairDecision, PhotoDecision
from .score_table import has_titles, write_table

PAIR_FILES = PAIR_TABLE, PAIR_SHEET = "pair-scores.csv", "pair-mistakes.png"
PHOTO_FILES = PHOTO_TABLE, PHOTO_SHEET = "photo-scores.csv", "photo-mistakes.png"
TITLES = {
    PAIR_TABLE: [
        "photo1",
        "photo2",
        "same",
        "fold",
        "score",
        "threshold",
        "correct",
        "group",
        "problem",
    ],
    PHOTO_TABLE: ["photo", "person", "named", "score", "correct", "group", "problem"],
}
SHOWN = 12  # of each kind of mistake
FIRST_ROW = 2  # as a spreadsheet counts, below the titles


def prepare_error_files(folder: StrPath, *names: str) -> None:
    """Raises now, before the long work, if these files could not be written there."""
    path = Path(folder).absolute()
    nearest = next(x for x in (path, *path.parents) if os.path.lexists(x))
    if not nearest.is_dir():
        raise MlffError(f"errors: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise MlffError(f"errors: there is no permission to write in {nearest}")
    for name in names:
        if name in TITLES:
            is_table = partial(has_titles, titles=TITLES[name])
            check_replaceable(Path(folder, name), "table of scores", is_table)
        else:
            check_replaceable(Path(folder, name), "picture of mistakes", is_sheet)


def _heading(kind: str, count: int, order: str) -> str:
    if not count:
        return f"{kind}: none"
    return f"{kind}: {min(count, SHOWN)} of {count}, {order} score first"


@dataclass(frozen=True)
class ErrorFiles:
    """Only the photos that are shown are decoded again."""

    folder: Path
    model: Embedder
    aligned: bool | None

    def write_pairs(self, decisions: list[PairDecision]) -> None:
        rows = (
            (*x.names, x.same, x.fold, x.score, x.threshold, x.correct, x.group, x.problem)
            for x in decisions
        )
        write_table(self.folder / PAIR_TABLE, TITLES[PAIR_TABLE], rows)
        wrong = [
            (x.score, row, x)
            for row, x in enumerate(decisions, FIRST_ROW)
            if x.correct is False and x.score is not None
        ]
        accepts = sorted((x for x in wrong if not x[2].same), key=lambda x: -x[0])
        rejects = sorted((x for x in wrong if x[2].same), key=lambda x: x[0])
        sections = {
            _heading(kind, len(own), order): [self._pair(row, x) for _, row, x in own[:SHOWN]]
            for kind, own, order in (
                ("False accepts (two people)", accepts, "highest"),
                ("False rejects (one person)", rejects, "lowest"),
            )
        }
        if all(x.threshold is None for x in decisions):
            sections = {"All pairs are of one kind, so there is no threshold to judge them by": []}
        draw_sheet(self.folder / PAIR_SHEET, sections)

    def write_photos(self, decisions: list[PhotoDecision]) -> None:
        rows = (
            (str(x.photo), x.person, x.named, x.score, x.correct, x.group, x.problem)
            for x in decisions
        )
        write_table(self.folder / PHOTO_TABLE, TITLES[PHOTO_TABLE], rows)
        wrong = [(row, x) for row, x in enumerate(decisions, FIRST_ROW) if x.correct is False]
        wrong.sort(key=lambda x: -(x[1].score or 0))
        heading = _heading("Wrongly named (left) as another person (right)", len(wrong), "highest")
        draw_sheet(self.folder / PHOTO_SHEET, {heading: [self._photo(*x) for x in wrong[:SHOWN]]})

    def _pair(self, row: int, pair: PairDecision) -> Card:
        first, second = pair.images
        return Card(
            (self._face(first), self._face(second)),
            pair.names,
            f"score {pair.score:.4f}, threshold {pair.threshold:.4f}, row {row}",
        )

    def _photo(self, row: int, photo: PhotoDecision) -> Card:
        return Card(
            (self._face(photo.photo), self._face(photo.example) if photo.example else None),
            (photo.person, photo.named),
            f"score {photo.score:.4f}, row {row}",
        )

    def _face(self, image: Any) -> Pixels | None:
        """As the network got it, which shows a wrong face or a bad alignment for what it is."""
        try:
            return self.model.prepare(image, self.aligned)
        except ImageError:
            return None

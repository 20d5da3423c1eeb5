"""Text files of pairs: LFW's names and numbers, or two paths and a flag."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import MlffError
from .faces import Indices
from .folders import find_images
from .images import has_image_suffix
from .lists import GROUP_TITLE, choose_group_title, tidy_groups
from .names import Roster
from .pairs import Pairs, dealt_folds, group_of_pair
from .tables import Paths, Row, Table, has_misspelt_path, read_table, whole_number

log = logging.getLogger(__name__)

BY_NAME = "'name i j' or 'name1 i name2 j'"
BY_PATH = "two images' paths and a flag such as 1 or 0, yes or no"
FLAGS = dict.fromkeys(("1", "yes", "y", "true", "t", "same", "match", "genuine"), True)
FLAGS |= dict.fromkeys(
    ("0", "-1", "no", "n", "false", "f", "different", "diff", "mismatch", "impostor"), False
)
TITLE = re.compile(r"(name|person|image|img|photo|path|file|imagenum) ?[12ab]?|(is ?)?same|label")
NEGATED_TITLE = re.compile(r"diff|impost|mismatch|\bno[nt]")
SIDE = re.compile(r" ?[12]$| [ab]$")  # of a title that is for one of the two photos


def read_pairs(file: Path, folder: Path) -> Pairs:
    """Pairs of the photos in `folder`, in the file's own folds if it has any."""
    if not folder.is_dir():
        raise MlffError(f"{folder}: expected the folder of photos that {file} refers to")
    table, paths = read_table(file), Paths(folder, file.parent)
    if any(sum(map(paths.names_image, row.fields)) > 1 for row in table.rows[-20:]):
        return _by_path(table, paths)
    return _by_name(table, folder)


def _is_header(row: Row) -> bool:
    named = any(TITLE.fullmatch(x) or x == "fold" for x in row.titles)
    return len(row.cells) > 2 and named and not has_misspelt_path(row, row)


def _group_columns(header: Row | None) -> dict[int, str]:
    """The titles that could be the group's, by their places."""
    titles = enumerate(header.titles if header else ())
    return {at: title for at, title in titles if GROUP_TITLE.fullmatch(SIDE.sub("", title))}


def _groups(
    file: Path, titles: dict[int, str], cells: Iterable[dict[int, str]]
) -> list[str] | None:
    """Each row's, from a column for the pair, or one for each photo as `group1` and `group2`."""
    kinds = {at: SIDE.sub("", title) for at, title in titles.items()}
    kind = choose_group_title(file, list(dict.fromkeys(kinds.values())))
    chosen = [at for at in kinds if kinds[at] == kind]
    chosen = [at for at in chosen if titles[at] == kind] or chosen
    if len(chosen) > 2:
        raise MlffError(f"{file}: got {len(chosen)} columns called {kind!r}, expected one or two")
    if not chosen:
        return None
    both = tidy_groups(file, [own.get(at, "") for own in cells for at in (chosen[0], chosen[-1])])
    return both and list(map(group_of_pair, both[::2], both[1::2]))


def _pairs(
    file: Path,
    listed: list[tuple[Path, Path]],
    same: NDArray[np.bool_],
    folds: Indices | None,
    people: dict[Path, str] | None,
    groups: list[str] | None,
) -> Pairs:
    images: dict[Path, int] = {}
    first, second = np.array(
        [[images.setdefault(x, len(images)) for x in pair] for pair in listed]
    ).T
    folds = _folds_of_blocks(same) if folds is None else folds
    if folds is None:  # dealt out twice, a pair would help to choose its own threshold
        keys = np.stack([np.minimum(first, second), np.maximum(first, second), same])
        kept = np.sort(np.unique(keys, axis=1, return_index=True)[1])
        if repeated := len(same) - len(kept):
            log.warning("%s: passed over %d rows that repeat an earlier pair", file, repeated)
        first, second, same = first[kept], second[kept], same[kept]
        folds, groups = dealt_folds(same), groups and [groups[index] for index in kept]
    owners = [people[path] for path in images] if people else None
    return Pairs(list(images), first, second, same, folds, owners, groups)


def _folds_of_blocks(same: NDArray[np.bool_]) -> Indices | None:
    """Five or ten like blocks, each with one kind of pair and then the other, are the folds."""
    blocks = (np.count_nonzero(same[1:] != same[:-1]) + 1) / 2
    if blocks in (5, 10) and len(same) % blocks == 0:
        rows = same.reshape(int(blocks), -1)
        if (rows == rows[0]).all():
            return np.arange(len(same)) // rows.shape[1]
    return None


def _by_path(table: Table, paths: Paths) -> Pairs:
    def is_pair(row: Row) -> bool:
        return sum(map(paths.names_image, row.fields)) == 2

    def is_header(row: Row) -> bool:
        negated = len(row.cells) > 2 and any(map(NEGATED_TITLE.search, row.titles))
        grouped = len(row.cells) > 3 and bool(_group_columns(row))
        return _is_header(row) or ((negated or grouped) and not has_misspelt_path(row, row))

    header, rows = table.split(is_pair, is_header, has_misspelt_path, BY_PATH)
    grouping = _group_columns(header)
    cells = [_with_whole_paths(row.cells, grouping) if table.spaced else row.cells for row in rows]
    if header and grouping:
        cells = [_under(header, x, own, table.spaced) for x, own in zip(rows, cells, strict=True)]
    at = [index for index, cell in enumerate(cells[0]) if paths.names_image(cell)]
    for row, own in zip(rows, cells, strict=True):
        if len(own) < 3 or len(own) <= at[1] or not all(paths.names_image(own[x]) for x in at):
            raise row.error(BY_PATH)

    def column(index: int) -> list[str]:
        values = ("".join(own[index : index + 1]) for own in cells)
        return [whole_number(x) or x.lower() for x in values]

    titles = dict(enumerate(header.titles if header else ()))
    fold_at = next((index for index, title in titles.items() if title == "fold"), None)
    others = [index for index in range(len(cells[0])) if index not in (*at, fold_at, *grouping)]
    flags = [x for x in others if len(others) == 1 or set(column(x)) <= FLAGS.keys()]
    flags = [x for x in flags if TITLE.fullmatch(titles.get(x, ""))] or flags
    if len(flags) != 1:
        raise rows[0].error(f"{BY_PATH}; if there are several, call its column 'same'")
    if header and NEGATED_TITLE.search(title := titles.get(flags[0], "")) and not _says_same(title):
        raise header.error("a column that says whether the two are the same, not the opposite")
    for row, flag in zip(rows, column(flags[0]), strict=True):
        if flag not in FLAGS:
            raise row.error(BY_PATH)
    same = np.array([FLAGS[flag] for flag in column(flags[0])])
    folds = fold_names = None
    if fold_at is not None:
        distinct, folds = np.unique(column(fold_at), return_inverse=True)
        fold_names = distinct.tolist()
    listed = [(paths(own[at[0]]), paths(own[at[1]])) for own in cells]
    # Folders are people only if they agree with the flags.
    by_folder = (same == [a.parent == b.parent for a, b in listed]).all()
    people = {path: path.parent.name for pair in listed for path in pair} if by_folder else None
    groups = _groups(table.file, grouping, (dict(enumerate(own)) for own in cells))
    return replace(_pairs(table.file, listed, same, folds, people, groups), fold_names=fold_names)


def _under(header: Row, row: Row, cells: list[str], spaced: bool) -> list[str]:
    """A row's `cells`, no more than the titles. A group in the last column may have spaces."""
    last = len(header.cells) - 1
    if len(cells) <= last + 1:
        return cells
    if spaced and last in _group_columns(header):
        return [*cells[:last], " ".join(cells[last:])]
    raise row.error(f"{last + 1} cells, as in the header; put a group of several words in quotes")


def _says_same(title: str) -> bool:
    """`same or different` does, and `not same` does not."""
    return "same" in title and not re.search(r"\bno[nt] ?(the )?same", title)


def _with_whole_paths(cells: list[str], grouping: dict[int, str]) -> list[str]:
    """Joins the cells that the spaces in paths have parted. Only numbers, flags and groups may
    lead."""
    joined, words = [], []  # type: ignore[var-annotated]
    for cell in cells:
        leads = all(at in grouping for at in range(len(joined)))
        is_flag = leads and (cell.lower() in FLAGS or cell.isdecimal())
        if not words and (is_flag or len(joined) in grouping):
            joined.append(cell)
            continue
        words.append(cell)
        if has_image_suffix(cell):
            joined, words = [*joined, " ".join(words)], []
    return joined + words


def _references(row: Row, spaced: bool) -> list[tuple[str, int]] | None:
    """The person and the number of each of a row's two photos."""
    fields = row.fields
    if spaced:  # a name may have spaces
        runs = groupby(fields, str.isdecimal)
        fields = [x for numbers, run in runs for x in (run if numbers else [" ".join(run)])]
    if len(fields) not in (3, 4):
        return None
    first, second = whole_number(fields[1]), whole_number(fields[-1])
    if not first or not second:
        return None
    return [(fields[0], int(first)), (fields[2 * (len(fields) == 4)], int(second))]


def _is_counts(row: Row) -> bool:
    return len(row.fields) <= 2 and all(map(whole_number, row.fields)) and row.text[0] != "#"


def _without_groups(table: Table) -> tuple[Table, dict[int, str], dict[int, dict[int, str]]]:
    """The table as LFW would have it, its `_group_columns`, and their cells by line."""
    top = sorted((*table.rows[:20], *table.comments), key=lambda row: row.line)
    first = next((row.line for row in top if any(map(whole_number, row.fields[2:]))), np.inf)
    above = (row for row in reversed(top) if row.line < first and len(row.cells) > 3)
    header = next((row for row in above if _is_header(row) and _group_columns(row)), None)
    if header is None:
        return table, {}, {}
    grouping, last = _group_columns(header), len(header.cells) - 1
    rows, taken = [], {}
    for row in table.rows:
        if row.line > header.line and not _is_counts(row):
            cells = row.cells
            if list(grouping) == [last]:  # a pair of one person is a cell shorter than one of two
                start = _start_of_group(cells, last, table.spaced)
                kept, taken[row.line] = cells[:start], {last: " ".join(cells[start:])}
            else:
                kept = [cell for at, cell in enumerate(cells) if at not in grouping]
                taken[row.line] = dict(enumerate(cells))
            rows.append(replace(row, cells=kept))
        elif row is not header:
            rows.append(row)
    comments = [row for row in table.comments if row is not header]
    return replace(table, rows=rows, comments=comments), grouping, taken


def _start_of_group(cells: list[str], column: int, spaced: bool) -> int:
    """In a row of names and numbers that may end with one."""
    numbers = [at for at, cell in enumerate(cells) if whole_number(cell)]
    if not whole_number(cells[-1]):
        return numbers[-1] + 1 if spaced and numbers else len(cells) - 1
    return len(cells) - (len(cells) > column or len(numbers) > 2)


def _by_name(table: Table, folder: Path) -> Pairs:
    table, grouping, group_cells = _without_groups(table)
    folders = sorted(path.name for path in folder.iterdir() if path.is_dir())
    roster, spellings = Roster(folders), defaultdict(list)
    for name in folders:
        spellings[roster[name]].append(name)

    def is_pair(row: Row) -> bool:
        found = _references(row, table.spaced)
        return bool(found and (row.text[0] != "#" or roster.find(found[0][0])))

    def resembles(row: Row, _: Row) -> bool:
        return _is_counts(row) or any(map(roster.find, row.fields))

    header, rows = table.split(
        is_pair, lambda x: _is_counts(x) or _is_header(x), resembles, BY_NAME
    )
    photos: dict[str, list[Path]] = {}
    wanted = []
    for row in rows:
        if not (found := _references(row, table.spaced)):
            raise row.error(BY_NAME)
        for name, number in found:
            if (person := roster.find(name)) is None:
                raise row.error(f"a person who has a folder in {folder}")
            if person not in photos:
                photos[person] = [
                    x for each in spellings[person] for x in find_images(folder / each)
                ]
            wanted.append((row, person, number))
    files = _numbered_photos(wanted, photos)
    people = {path: person for path, (_, person, _) in zip(files, wanted, strict=True)}
    listed = list(zip(files[::2], files[1::2], strict=True))
    same = np.array([people[a] == people[b] for a, b in listed])
    folds = None
    if header and _is_counts(header):
        *count, each = (int(whole_number(x) or 0) for x in header.fields)
        if len(rows) != 2 * each * (count[0] if count else 1):
            raise header.error(f"counts that fit the {len(rows)} pairs below")
        if count and count[0] > 1:
            folds = np.arange(len(rows)) // (2 * each)
    groups = _groups(table.file, grouping, [group_cells.get(row.line, {}) for row in rows])
    return _pairs(table.file, listed, same, folds, people, groups)


def _numbered_photos(
    wanted: list[tuple[Row, str, int]], photos: dict[str, list[Path]]
) -> list[Path]:
    """A photo's number ends its file's name. If no number in the list does, they are places."""
    numbered = defaultdict(list)
    for person, paths in photos.items():
        for path in paths:
            if ending := re.search(r"\d+$", path.stem):
                numbered[person, int(ending[0])].append(path)
    as_lfw = any(x.stem.startswith(f"{name}_0") for name, own in photos.items() for x in own)
    if not as_lfw and not any((person, number) in numbered for _, person, number in wanted):
        file = wanted[0][0].file
        log.warning("%s: no file has these numbers, so counting photos in order of name", file)
        numbered.clear()
        for person, paths in photos.items():
            numbered.update({(person, i): [path] for i, path in enumerate(paths, 1)})
    for row, person, number in wanted:
        if len(found := numbered[person, number]) != 1:
            files = " and ".join(path.name for path in found) or "none"
            raise row.error(f"one photo of {person} with the number {number}, but found {files}")
    return [numbered[person, number][0] for _, person, number in wanted]

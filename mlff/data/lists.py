"""A list of photos: which column has the path, which the person, and which the group."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import MlffError
from .faces import Faces, Files
from .folder_lists import lists_folders, open_folder_list
from .folders import is_marked_aligned
from .images import has_image_suffix
from .names import Roster, name_key, tidy_name
from .tables import Paths, Row, has_misspelt_path, is_number, read_table, whole_number

log = logging.getLogger(__name__)

EXPECTED = "an image's path and a label"
HOW_TO_CHOOSE = "choose it by its title or number with --label-column"
PERSON_TITLE = re.compile(
    r"(person|people|identity|identities|subject|class|label|name|full name)s?( ?(name|id|label))?"
)
# Beside a name, these may tell namesakes apart.
NAMESAKE_TITLE = re.compile(r"id|(sur|last|family) ?name")
PATH_TITLE = re.compile(r"((image|img|photo|file) ?)?(path|file|filename)s?|(image|img|photo)s?")
NAMED_FILE_TITLE = re.compile(r"(image|img|photo|file) ?name")
GROUP_TITLE = re.compile(
    r"(sub|age|ethnic|demographic)? ?groups?( (name|id|label))?"
    r"|gender|sex|race|ethnicity|demographic|skin (tone|type)"
)
Column = Sequence[str]


def open_list(file: Path, label_column: str | None = None) -> Faces:
    table, paths = read_table(file), Paths(file.parent)
    if label_column is None and lists_folders(table):
        return open_folder_list(table)

    def is_data(row: Row) -> bool:
        return any(map(paths.names_image, row.fields))

    def resembles(row: Row, first: Row) -> bool:
        same_width = len(row.cells) == len(first.cells) > 1
        shares_label = same_width and any(map(str.__eq__, row.fields, first.fields))
        return shares_label or has_misspelt_path(row, first)

    header, rows = table.split(is_data, _is_header, resembles, EXPECTED)
    titles = header.titles if header else []
    if table.spaced:
        rows = [_with_whole_path(row, paths) for row in rows]
        if len(titles) < 3 and label_column is None:
            rows = list(map(_with_whole_leading_name, rows))
    at = _path_column(rows[0], titles, paths)
    for row in rows:
        if len(row.cells) <= at or not paths.names_image(row.cells[at]):
            raise row.error(f"{EXPECTED}, with the path in column {at + 1}")
        if at and row.text[0] == "#" and rows[-1].text[0] + rows[0].text[0] != "##":
            raise row.error("a comment to start with '# ', or a label with a # to be in quotes")
    files = [paths(row.cells[at]) for row in rows]
    columns = _Columns(rows, titles, at, table.spaced, label_column)
    groups = columns.groups()
    names = columns.labels(files)

    people: dict[Path, str] = {}
    for row, path, name in zip(rows, files, names, strict=True):
        if (known := people.setdefault(path, name)) != name and name_key(known) != name_key(name):
            raise row.error(f"the label that this image has above, {known!r}")
    if repeated := len(rows) - len(people):
        log.warning("%s: passed over %d rows that repeat an earlier one", file, repeated)
    aligned = all(map(is_marked_aligned, {path.parent for path in people}))
    faces = Faces.named(Files(list(people)), list(people.values()), aligned)
    return replace(faces, item_groups=groups and _group_of_each_photo(rows, files, groups))


def _group_of_each_photo(rows: list[Row], files: list[Path], groups: list[str]) -> list[str]:
    found: dict[Path, str] = {}
    for row, path, group in zip(rows, files, groups, strict=True):
        if (known := found.setdefault(path, group)) != group:
            raise row.error(f"the group that this image has above, {known!r}")
    return list(found.values())


def choose_group_title(file: Path, titles: Sequence[str]) -> str | None:
    """Of the titles that could be the group's: `group`, or else the only one."""
    found = [title for title in titles if title == "group"] or titles
    if len(found) > 1:
        log.warning(
            "%s: the group may be %s; for figures by group, call one column 'group'",
            file,
            " or ".join(found),
        )
    return found[0] if len(found) == 1 else None


def tidy_groups(file: Path, cells: Column) -> list[str] | None:
    """With one spelling for each group, by the rule for names. None if no row has a group."""
    if not any(cells):
        log.warning("%s: the column of groups is empty", file)
        return None
    spellings = {cell: whole_number(cell) or tidy_name(cell) for cell in dict.fromkeys(cells)}
    roster = Roster(spellings.values())
    groups = {cell: roster[spelling] for cell, spelling in spellings.items()}
    return [groups[cell] for cell in cells]


def _is_header(row: Row) -> bool:
    """A title such as "Photos" is none, and neither is a row with a misspelt path."""
    known = PERSON_TITLE, PATH_TITLE, NAMED_FILE_TITLE, GROUP_TITLE
    matches = [any(pattern.fullmatch(title) for pattern in known) for title in row.titles]
    if len(matches) == 1:
        return matches[0] and row.titles[0].endswith(("path", "file", "filename"))
    return any(matches) and not has_misspelt_path(row, row)


def _with_whole_path(row: Row, paths: Paths) -> Row:
    """Joins the cells that the spaces in a path have parted."""
    cells = row.cells
    last = next((index for index, cell in enumerate(cells) if has_image_suffix(cell)), 0)
    if not last:
        return row
    starts = range(min(last, 30) + 1)
    first = next((x for x in starts if paths.exists(" ".join(cells[x : last + 1]))), None)
    if first is None:
        labels_lead = last == len(cells) - 1 or all(map(is_number, cells[:last]))
        first = last if labels_lead else 0
    path = " ".join(cells[first : last + 1])
    return replace(row, cells=[*cells[:first], path, *cells[last + 1 :]])


def _with_whole_leading_name(row: Row) -> Row:
    *words, last = row.cells
    if len(words) < 2 or not has_image_suffix(last) or any(map(is_number, words)):
        return row
    return replace(row, cells=[" ".join(words), last])


def _path_column(first: Row, titles: list[str], paths: Paths) -> int:
    found = [index for index, cell in enumerate(first.cells) if paths.names_image(cell)]
    for narrower in (
        [index for index in found if paths.exists(first.cells[index])],
        [index for index in found if index < len(titles) and PATH_TITLE.fullmatch(titles[index])],
    ):
        found = [index for index in found if index in narrower] or found
    if len(found) != 1:
        raise first.error("one image's path; if there are several, call the photo's column 'path'")
    return found[0]


def _same_groups(first: Column, second: Column) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _divides(finer: Column, column: Column) -> bool:
    """Whether it parts some group of the `column`, without being each row's own."""
    return len(set(column)) < len(set(zip(finer, column, strict=True))) < len(column)


def _is_counter(column: Column) -> bool:
    return len(set(column)) == len(column) and all(map(whole_number, column))


def _numbers_the_rows(column: Column) -> bool:
    start = int(whole_number(column[0]) or 0)
    return all(whole_number(x) == str(number) for number, x in enumerate(column, start))


def _folder_groups(files: list[Path]) -> Column | None:
    """Each photo's folder, if the folders could be people."""
    folders = [str(path.parent) for path in files]
    return folders if 1 < len(set(folders)) < len(set(files)) else None


def _could_be_people(column: Column, folders: Column | None) -> bool:
    """It follows the folders, or has more words than `train`, `val` and `test` would be."""
    if column[0] and not is_number(column[0]) and len(set(column)) > 3:
        return True
    return bool(folders and _same_groups(column, folders))


class _Columns:
    """The rows of a list whose paths are in column `at`."""

    def __init__(
        self, rows: list[Row], titles: list[str], at: int, spaced: bool, chosen: str | None
    ) -> None:
        self.rows, self.titles, self.at, self.spaced = rows, titles, at, spaced
        self.width = max(len(row.cells) for row in rows)
        self.chosen = None if chosen is None else self._chosen(chosen)
        self.grouping = [
            index
            for index, title in enumerate(titles)
            if GROUP_TITLE.fullmatch(title) and index not in (at, self.chosen)
        ]

    def __getitem__(self, index: int) -> Column:
        return [row.cells[index] if index < len(row.cells) else "" for row in self.rows]

    def groups(self) -> list[str] | None:
        if not self.grouping:
            return None
        # A cell too many or too few would shift a part of a name into the group, or the reverse.
        count, file = len(self.titles), self.rows[0].file
        all_longer = all(len(row.cells) > count for row in self.rows)
        for row in self.rows:
            if (
                len(row.cells) != count
                if self.spaced
                else len(row.cells) > count and not all_longer
            ):
                raise row.error(f"{count} cells, as in the header; put a name or a group in quotes")
        title = choose_group_title(file, [self.titles[index] for index in self.grouping])
        chosen = [index for index in self.grouping if self.titles[index] == title]
        return tidy_groups(file, self[chosen[0]]) if chosen else None

    def labels(self, files: list[Path]) -> Column:
        if self.chosen is not None:
            column = self._folders(files) if self.chosen == self.at else self[self.chosen]
        elif self.grouping and len(self.titles) == len(self.grouping) + 1:
            column = self._folders_beside_groups(files)
        elif self.grouping:
            column = self[self._by_title(files)]
        elif self.width == 1 and len(self.titles) < 2:
            column = self._folders(files)
        elif self.width == 2 and len(self.titles) < 3:
            column = self._other_column(files)
        elif len(self.titles) >= self.width or (len(self.titles) > 2 and not self.spaced):
            column = self[self._by_title(files)]
        else:
            column = self._by_layout(files)
        for row, label in zip(self.rows, column, strict=True):
            if not label:
                raise row.error(EXPECTED)
        # In a file with both tabs and spaces, the numbers after a label are in its cell.
        numeric = ((x, x.split()) for x in set(column))
        whole = {x: whole_number(words[0]) for x, words in numeric if all(map(is_number, words))}
        column = [whole.get(label) or label for label in column]
        if len(set(column)) == len(column) > 10:
            log.warning("%s: every photo has a label of its own", self.rows[0].file)
        return column

    def _ambiguous(self, cause: str) -> MlffError:
        row = self.rows[0]
        return MlffError(
            f"{row.file}, line {row.line}: cannot tell which column of {row.text[:200]!r} is the "
            f"person: {cause}; {HOW_TO_CHOOSE}"
        )

    def _chosen(self, chosen: str) -> int:
        (title,) = Row(Path(), 0, chosen, [chosen]).titles
        if self.titles.count(title) == 1:
            return self.titles.index(title)
        if whole_number(title) and 1 <= int(title) <= self.width:
            return int(title) - 1
        known = f"one of {', '.join(self.titles)}, or " if self.titles else ""
        raise MlffError(f"label_column: got {chosen!r}, expected {known}1 to {self.width}")

    def _folders(self, files: list[Path]) -> Column:
        """Below the folder that all of the paths share, the first is the person's."""
        folders = {x: Path(os.path.abspath(x)).parts for x in {x.parent for x in files}}  # noqa: PTH100
        shared = len(Path(os.path.commonpath([Path(*x) for x in folders.values()])).parts)
        depths = {len(parts) - shared for parts in folders.values()}
        if depths == {0} and "/" in self.rows[0].cells[self.at].replace("\\", "/"):
            shared -= 1
        elif min(depths) != 1:
            raise self.rows[0].error(
                "a label beside the path, since the paths do not have one folder for each person"
            )
        return [folders[path.parent][shared] for path in files]

    def _folders_beside_groups(self, files: list[Path]) -> Column:
        title = self.titles[self.grouping[0]]
        try:
            folders = self._folders(files)
        except MlffError:
            cause = f"{title!r} is a group, and the paths do not have one folder for each person"
            raise self._ambiguous(cause) from None
        if any(_same_groups(folders, self[index]) for index in self.grouping):
            raise self._ambiguous(f"{title!r} is a group, and the folders may be groups too")
        return folders

    def _other_column(self, files: list[Path]) -> Column:
        """Of two. A list of paths alone often has one more, such as the rows' numbers."""
        index, folders = 1 - self.at, _folder_groups(files)
        column, title = self[index], self.titles[index] if len(self.titles) == 2 else None
        named = title is not None and PERSON_TITLE.fullmatch(title)
        if column == [path.name for path in files]:
            doubt = "has the files' names"
        elif not named and (folders or title == "") and _numbers_the_rows(column):
            doubt = "numbers the rows"
        elif not (named or title in (None, "id")) and folders and not _same_groups(column, folders):
            doubt = f"is called {title!r} and disagrees with the folders"
        else:
            if title is not None and not named:
                log.warning("%s: taking the column %r for the person", self.rows[0].file, title)
            return column
        raise self._ambiguous(
            f"column {index + 1} {doubt}, so it may be the folder in column {self.at + 1}"
        )

    def _by_title(self, files: list[Path]) -> int:
        others = {
            i: title for i, title in enumerate(self.titles) if i not in (self.at, *self.grouping)
        }
        named = [i for i, title in others.items() if PERSON_TITLE.fullmatch(title)]
        numbered = [i for i, title in others.items() if title == "id" and not _is_counter(self[i])]
        file_names = [path.name for path in files]
        found = [index for index in named or numbered if self[index] != file_names]
        if found:
            namesakes = (i for i, title in others.items() if NAMESAKE_TITLE.fullmatch(title))
            found += [index for index in namesakes if _divides(self[index], self[found[0]])]
        if not found or not all(_same_groups(self[found[0]], self[x]) for x in found[1:]):
            raise self._ambiguous(f"it may be {' or '.join(others[i] for i in found or others)}")
        return min(found, key=lambda index: is_number(self[index][0]))  # names say more

    def _by_layout(self, files: list[Path]) -> Column:
        """The layouts of public lists, and names that their spaces have parted."""
        at, leading = self.at, self[0]
        if self.spaced and not at and (joined := self._parted_names(files)):
            return joined
        if at == 0 and self.width not in (5, 11):  # those may be only a box, or five points
            index = 1  # path label …
        elif at == 1 and (set(leading) <= {"0", "1"} or _is_counter(leading)):
            index = 2  # flag path label …
        elif at == 2 and _is_counter(leading):
            index = 1  # index label path
        else:
            raise self._ambiguous("there is no header")
        column, others = self[index], set(range(self.width)) - {at, index}
        only_name = not self.spaced and all(is_number(self[x][0]) for x in others)
        if not (all(map(whole_number, column)) or (only_name and not is_number(column[0]))):
            raise self._ambiguous("there is no header")
        folders = _folder_groups(files)
        if not (folders and _same_groups(column, folders)):
            for other in sorted(others):
                if _could_be_people(self[other], folders) and not _same_groups(self[other], column):
                    raise self._ambiguous(f"it may be column {index + 1} or {other + 1}")
        log.info("%s: taking column %d for the person.", self.rows[0].file, index + 1)
        return column

    def _parted_names(self, files: list[Path]) -> Column | None:
        words = [row.cells[1:] for row in self.rows]
        if any(x and is_number(x[0]) for x in words):
            return None
        names, firsts = [" ".join(x) for x in words], [" ".join(x[:1]) for x in words]
        by_folder = _same_groups(firsts, [str(path.parent) for path in files])
        if any(is_number(word) for x in words for word in x) or (
            by_folder and len(set(firsts)) > 1 and not _same_groups(firsts, names)
        ):
            raise self._ambiguous("it may be one word or several; put such names in quotes")
        return names

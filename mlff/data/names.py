"""The one rule for when two spellings are one person."""

import unicodedata
from collections.abc import Collection, Iterable


def tidy_name(name: str) -> str:
    """As it is shown and stored: composed, with the bytes that are not UTF-8 as escapes."""
    if name.isascii():
        return name
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def name_key(name: str) -> str:
    """Equal for names that differ only in Unicode form, letter case, spaces or underscores."""
    return " ".join(tidy_name(tidy_name(name).casefold()).replace("_", " ").split())


def are_numbers(people: Collection[str]) -> bool:
    return all(name.isdecimal() for name in people)


class Roster:
    """Finds people by any spelling of their names. A person's first spelling stands for all."""

    def __init__(self, people: Iterable[str]) -> None:
        self._people: dict[str, str] = {}
        for person in people:
            self._people.setdefault(name_key(person), person)

    def find(self, name: str) -> str | None:
        return self._people.get(name_key(name))

    def __getitem__(self, name: str) -> str:
        return self._people[name_key(name)]

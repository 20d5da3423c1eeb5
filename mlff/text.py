"""Figures and names as lines for a terminal."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Names come from files, and must not be able to steer the terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


def percentages(shares: dict[str, float]) -> list[str]:
    return table([(name, percent(share)) for name, share in shares.items()])

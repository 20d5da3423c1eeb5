"""Figures for each group of pairs or photos, such as a gender or a kind of camera."""

from collections import defaultdict
from typing import TypeVar

from ..data.pairs import MIXED
from ..results import Result
from ..text import percent, printable, table
from .decisions import PairDecision, PhotoDecision

NO_GROUP = "(no group)"
Decision = TypeVar("Decision", PairDecision, PhotoDecision)


class PhotoGroup(Result):
    photos: int
    accuracy: float


class PairGroup(Result):
    """At the thresholds that all groups share. A rate is None if it has no pairs."""

    pairs: int
    accuracy: float  # refused pairs count as errors
    false_accept_rate: float | None  # of the `different_pairs`
    false_reject_rate: float | None  # of the `same_pairs`
    same_pairs: int
    different_pairs: int
    refused_pairs: int  # these three counts add up to `pairs`


def _by_group(decisions: list[Decision]) -> dict[str, list[Decision]]:
    """Those that count, in order of the group's name."""
    groups = defaultdict(list)
    for decision in decisions:
        if decision.correct is not None:
            groups[decision.group or NO_GROUP].append(decision)
    order = sorted(groups, key=lambda name: (name in (MIXED, NO_GROUP), name.casefold()))
    return {name: groups[name] for name in order}


def _error_rate(decisions: list[PairDecision]) -> float | None:
    return sum(not x.correct for x in decisions) / len(decisions) if decisions else None


def pair_groups(decisions: list[PairDecision]) -> dict[str, PairGroup]:
    figures = {}
    for name, own in _by_group(decisions).items():
        same = [x for x in own if x.score is not None and x.same]
        different = [x for x in own if x.score is not None and not x.same]
        figures[name] = PairGroup(
            pairs=len(own),
            accuracy=sum(bool(x.correct) for x in own) / len(own),
            false_accept_rate=_error_rate(different),
            false_reject_rate=_error_rate(same),
            same_pairs=len(same),
            different_pairs=len(different),
            refused_pairs=len(own) - len(same) - len(different),
        )
    return figures


def photo_groups(decisions: list[PhotoDecision]) -> dict[str, PhotoGroup]:
    return {
        name: PhotoGroup(photos=len(own), accuracy=sum(bool(x.correct) for x in own) / len(own))
        for name, own in _by_group(decisions).items()
    }


def photo_group_lines(groups: dict[str, PhotoGroup]) -> list[str]:
    rows = [(printable(name), str(x.photos), percent(x.accuracy)) for name, x in groups.items()]
    return ["By group:", *table([("", "photos", "accuracy"), *rows])]


def pair_group_lines(groups: dict[str, PairGroup]) -> list[str]:
    rows = [["", "pairs", "accuracy", "false accepts", "false rejects", "refused"]]
    for name, x in groups.items():
        accepts = f"{percent(x.false_accept_rate)} of {x.different_pairs}"
        rejects = f"{percent(x.false_reject_rate)} of {x.same_pairs}"
        accuracy, refused = percent(x.accuracy), str(x.refused_pairs)
        rows.append([printable(name), str(x.pairs), accuracy, accepts, rejects, refused])
    return ["By group, at the thresholds that all share:", *table(rows)]

"""From the people nearest to a face to a name, or to none."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from ..errors import MlffError
from ..faces.quality import pair_quality
from ..models.calibration import MIN_PEOPLE, Calibration, comparisons
from ..models.embedder import Embedder, Face, Templates
from .search import Candidates, Index
from .thresholds import UNCALIBRATED, breaks_the_rate, calibration_among, check_threshold, say_once

TIE = 1e-6
ALONE = 10  # one template names its person by itself at so many times less than the rate
# Of the score that must pass. A larger share names more, but on LFW View 1's training people it
# also names more strangers than the rate allows.
CENTRE_SHARE = 0.75


@dataclass(frozen=True)
class Identity:
    """Who a face is, as far as a gallery can tell."""

    person: str | None  # None: unknown, too poor to judge, or there is no threshold
    candidates: Candidates  # the best people and their similarities
    threshold: float | None  # the one that was used, if any was
    face: Face | None = field(default=None, compare=False)  # None for a bare template

    @property
    def refusal(self) -> str | None:
        """Why the face is too poor to judge, if it is."""
        return self.face.refusal if self.face else None

    @property
    def label(self) -> str:
        """The name, or why there is none, in a word or two."""
        return self.person or ("too poor" if self.refusal else "unknown")


def check_options(top: int, threshold: float | None, closed: bool) -> None:
    if top < 1:
        raise MlffError(f"top: got {top}, expected at least 1")
    check_threshold(threshold)
    if closed and threshold is not None:
        raise MlffError(
            "closed names the nearest person whatever the score, so it takes no threshold"
        )


class Namer:
    """For an index while it has `count` templates."""

    def __init__(self, model: Embedder, index: Index) -> None:
        self.model, self.index, self.count = model, index, index.count

    @cached_property
    def _comparisons(self) -> float:
        return comparisons(list(map(len, self.index.rows)))

    @cached_property
    def _among_enrolled(self) -> Calibration | None:
        return calibration_among(self.model, self.index)

    @cached_property
    def _stricter(self) -> Calibration | None:
        """For people whom the model tells apart less well than those its threshold came from."""
        own = self.model.calibration
        if not own or not breaks_the_rate(self.model, self.index, own):
            return None
        found = calibration_among(self.model, self.index, own.far)
        return found if found and found.threshold() > own.threshold() else None

    def _calibration(self) -> Calibration | None:
        if calibration := self.model.calibration:
            if self._stricter:
                say_once(
                    self.model,
                    "The enrolled people match each other far more than the model's threshold "
                    "promises, so taking a higher one from them. `mlff calibrate MODEL GALLERY` "
                    "keeps it, for `verify` and `cluster` too.",
                )
                return self._stricter
            if not calibration.is_measured(self._comparisons) and not calibration.source:
                message = (
                    "The threshold for %d templates is extrapolated; calibrate on more people."
                )
                say_once(self.model, message, self.count)
        elif calibration := self._among_enrolled:
            say_once(
                self.model,
                "The model has no threshold of its own, so taking one from %d enrolled people, who "
                "are strangers to each other. It holds if the model was not trained on them.",
                calibration.people,
            )
        else:
            advice = " %d enrolled people that it was not trained on would give one too."
            say_once(self.model, UNCALIBRATED + advice, MIN_PEOPLE)
        return calibration

    def name(
        self,
        templates: Templates,
        faces: list[Face] | None,
        top: int,
        threshold: float | None,
        closed: bool,
    ) -> list[Identity]:
        each: Sequence[Face | None] = faces or [None for _ in templates]
        if not self.count or not len(templates):
            return [Identity(None, [], None, face) for face in each]
        found, rows = self.index.search(templates, max(2, top))
        calibration = None if closed or threshold is not None else self._calibration()
        owners, qualities, centre = (
            self.index.owners,
            self.index.qualities,
            cache(self.index.centre),
        )

        def threshold_for(
            template: Templates, face: Face | None, best: float, row: int
        ) -> float | None:
            if not calibration:
                return threshold
            quality = face.quality if face else 1
            if not np.isnan(qualities[row]):  # one of unknown quality may be as poor as this one
                quality = float(pair_quality(quality, qualities[row]))
            usual = calibration.threshold(self._comparisons, quality)
            if len(self.index.rows[owners[row]]) == 1:
                return usual
            # What must pass is a mix of the similarities to the best template and to the
            # person's centre: a stranger may chance to resemble one photo, but seldom them all.
            with_centre = usual - CENTRE_SHARE * (float(template @ centre(owners[row])) - best)
            return min(with_centre, calibration.threshold(ALONE * self.count, quality))

        def decide(template: Templates, face: Face | None, best: Candidates, row: int) -> Identity:
            if face and face.refusal:
                return Identity(None, [], None, face)
            person, similarity = best[0]
            used = threshold_for(template, face, similarity, row)
            named = closed or (used is not None and similarity > used)
            if len(best) > 1 and similarity - best[1][1] < TIE:  # one photo under two names
                named = False
            return Identity(person if named else None, best[:top], used, face)

        return list(map(decide, templates, each, found, rows))

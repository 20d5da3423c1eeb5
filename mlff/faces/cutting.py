"""From an image to what a network gets for each face in it."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from ..data.content import origin_of, picture_digest
from ..data.images import Pixels, refuse_blank, resize
from ..errors import NoFaceError
from .alignment import CROP, TEMPLATE, Framing, Points
from .crop_pattern import CERTAIN, LIKELY, crop_likeness, has_crop_size
from .detection import Detection, Detector
from .exposure import Correction
from .quality import INNER, USABLE, Quality, assess
from .yunet import NoDetectorError

log = logging.getLogger(__name__)

# "rivals" are the subject and the faces that could be meant instead.
Wanted = Literal["subject", "rivals", "everyone"]
Box = tuple[float, float, float, float]
IN_PLACE = 11  # pixels that a crop's points may be from the template's, on average
WEAK = 0.75


@dataclass(frozen=True, eq=False)
class Cut:
    """One face. An image that is taken whole has itself as the box, and a score of 1."""

    framed: Pixels  # before its exposure is corrected
    crop: Pixels  # what its quality is judged on
    correction: Correction
    box: Box
    landmarks: Points
    score: float = 1
    trusted: bool = False  # it is embedded however poor it is
    doubtful: bool = False  # it may be no crop, and there is no detector to ask

    @property
    def pixels(self) -> Pixels:
        return self.correction(self.framed)

    @property
    def picture(self) -> int:
        return picture_digest(self.framed)

    @cached_property
    def quality(self) -> Quality:
        found = assess(resize(self.crop, CROP), self.correction.gain)
        return replace(found, value=min(found.value, USABLE)) if self.doubtful else found

    @property
    def refusal(self) -> str | None:
        if self.trusted or self.quality.value >= USABLE:
            return None
        return f"the face is too {self.quality.fault} to judge"


def as_crop(detector: Detector, pixels: Pixels) -> Pixels:
    """For an image in a set of crops."""
    return pixels if has_crop_size(pixels) else detector.align(pixels)


class Cutter:
    def __init__(self, detector: Detector, framing: Framing) -> None:
        self.detector, self.framing = detector, framing
        self._has_detector = True

    def given(self, pixels: Pixels) -> Cut:
        """An image that the user says is a crop, or that a model takes whole, as it is."""
        refuse_blank(pixels)
        height, width = pixels.shape[:2]
        framed, crop = self.framing.from_crop(pixels), self.framing.to_crop(pixels)
        points = self.framing.points
        if crop is pixels or points is None:
            points = (TEMPLATE + 0.5) * (width / CROP, height / CROP) - 0.5
        return Cut(framed, crop, Correction(), (0, 0, width, height), points, trusted=True)

    def crop(self, pixels: Pixels) -> Cut:
        """An image that was found to be a crop."""
        correction = Correction.of(pixels[INNER])
        return replace(self.given(pixels), correction=correction, trusted=False)

    def photo(self, pixels: Pixels, wanted: Wanted) -> list[Cut]:
        """The subject comes first."""
        return self._cut(pixels, self.detector.find(pixels, wanted == "everyone"), wanted)

    def crop_or_photo(self, pixels: Pixels, wanted: Wanted, file: Path | None) -> list[Cut]:
        """For an image of a crop's size. Its `file` may record that we cut it."""
        refuse_blank(pixels)
        if (likeness := crop_likeness(pixels)) >= CERTAIN or (file and origin_of(file)):
            return [self.crop(pixels)]
        found = self._find_if_possible(pixels)
        if found is None:
            return [replace(self.crop(pixels), doubtful=likeness < LIKELY)]
        if found:
            in_place = _is_in_place(found[0])
        else:  # a doubtful face is enough where a crop would have it
            weak = (x for x in self.detector.glance(pixels) if x.score >= WEAK)
            in_place = likeness >= LIKELY or any(map(_is_in_place, weak))
        if in_place:
            return [self.crop(pixels)]
        return self._cut(pixels, found, wanted)

    def _find_if_possible(self, pixels: Pixels) -> list[Detection] | None:
        """Those who have only crops need no detector."""
        try:
            return self.detector.find(pixels) if self._has_detector else None
        except NoDetectorError as error:
            if self._has_detector:
                self._has_detector = False
                log.warning(
                    "Taking every 112 × 112 image for a crop, as --aligned would, but one that "
                    "looks like none gets a strict threshold. To check them, %s",
                    error,
                )
            return None

    def _cut(self, pixels: Pixels, found: list[Detection], wanted: Wanted) -> list[Cut]:
        if not found:
            raise NoFaceError("found no face")
        if wanted != "everyone":
            rivals = (x for x in found[1:] if wanted == "rivals" and x.rivals(found[0], pixels))
            found = [found[0], *rivals]
        cuts = []
        for face in found:
            crop = face.to_crop.apply(pixels, CROP)
            framed = self.framing.from_photo(pixels, face.landmarks, crop)
            correction = Correction.of(crop[INNER])
            cuts.append(Cut(framed, crop, correction, face.box(pixels), face.landmarks, face.score))
        return cuts


def _is_in_place(face: Detection) -> bool:
    near = np.linalg.norm(face.landmarks - TEMPLATE, axis=1).mean() < IN_PLACE
    return bool(near and abs(np.angle(face.to_crop.a)) < np.radians(20))

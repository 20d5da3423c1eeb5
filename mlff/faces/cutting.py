"""From an image to what a network gets for each face in it."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..data.content import origin_of, picture_digest
from ..data.images import Pixels, refuse_blank, resize
from ..errors import NoFaceError
from .alignment import CROP, TEMPLATE, Framing, Points
from .crop_pattern import CERTAIN, LIKELY, crop_likeness, has_crop_size
from .detection import SURE, Detection, Detector, Wanted
from .exposure import Correction
from .quality import INNER, USABLE, Quality, assess
from .yunet import NoDetectorError

log = logging.getLogger(__name__)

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
    framing: Framing | None = None  # what cut it from a photo, if it was
    rival: bool = False  # it could be meant instead of the subject
    trusted: bool = False  # it is embedded however poor it is
    doubtful: bool = False  # it may be no crop, and there is no detector to ask

    @property
    def pixels(self) -> Pixels:
        return self.correction(self.framed)

    @property
    def picture(self) -> int:
        """The same for a face in a photo and in its five-point crop."""
        if self.framing and self.framing.points is not None:
            return picture_digest(self.framing.from_crop(self.crop))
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


def framed(framing: Framing | None, detector: Detector | None, pixels: Pixels) -> Pixels:
    """For training. A `detector` aligns whole photos that have strayed into a set of crops."""
    crop = detector.align(pixels) if detector and not has_crop_size(pixels) else pixels
    return framing.from_crop(crop) if framing else crop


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
        return self._cut(pixels, self.detector.find(pixels, wanted))

    def crop_or_photo(self, pixels: Pixels, wanted: Wanted, file: Path | None) -> list[Cut]:
        """For an image of a crop's size. Its `file` may record that we cut it."""
        if (likeness := crop_likeness(pixels)) >= CERTAIN or (file and origin_of(file)):
            return [self.crop(pixels)]
        refuse_blank(pixels)
        if (seen := self._glance_if_possible(pixels)) is None:
            return [replace(self.crop(pixels), doubtful=likeness < LIKELY)]
        score = max((x.score for x in seen if _is_in_place(x)), default=0)
        if score >= SURE and likeness >= LIKELY:
            return [self.crop(pixels)]
        found = self.detector.find(pixels, wanted)
        # Where no face is found, a doubtful one is enough if it is where a crop would have it.
        if _is_in_place(found[0]) if found else (likeness >= LIKELY or score >= WEAK):
            return [self.crop(pixels)]
        return self._cut(pixels, found)

    def _glance_if_possible(self, pixels: Pixels) -> list[Detection] | None:
        """Those who have only crops need no detector."""
        try:
            return self.detector.glance(pixels) if self._has_detector else None
        except NoDetectorError as error:
            if self._has_detector:
                self._has_detector = False
                log.warning(
                    "Taking every 112 × 112 image for a crop, but one that looks like none gets a "
                    "strict threshold; --aligned says that all are. They cannot be checked: %s",
                    error,
                )
            return None

    def _cut(self, pixels: Pixels, found: list[Detection]) -> list[Cut]:
        if not found:
            raise NoFaceError("found no face")
        cuts = []
        for face in found:
            crop = face.to_crop.apply(pixels, CROP)
            framed = self.framing.from_photo(pixels, face.landmarks, crop)
            correction = Correction.of(crop[INNER])
            place = face.box(pixels), face.landmarks, face.score
            rival = face is not found[0] and face.rivals(found[0], pixels)
            cuts.append(Cut(framed, crop, correction, *place, self.framing, rival))
        return cuts


def _is_in_place(face: Detection) -> bool:
    near = np.linalg.norm(face.landmarks - TEMPLATE, axis=1).mean() < IN_PLACE
    turn, zoom = abs(np.angle(face.to_crop.a)), abs(face.to_crop.a)
    return bool(near and turn < np.radians(20) and 0.75 < zoom < 1.33)

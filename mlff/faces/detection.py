"""Finds the faces in a photo, whatever their size and whichever way up they are.

YuNet knows upright faces of about 10 to 300 pixels. It reports about a third of a tilt, and takes a
face that lies on its side for a poor upright one. So a photo is searched at several scales, and a
doubtful face is looked at again: turned upright by its own points, and then all the way round.
"""

import cmath
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np
from PIL import Image

from ..data.images import Pixels
from ..errors import NoFaceError
from ..files import StrPath
from .alignment import CROP, TEMPLATE, Points, Similarity
from .exposure import corrected
from .yunet import YuNet

SURE, LIKELY, PLAUSIBLE = 0.9, 0.88, 0.85  # scores: left as it is; the right way up; a face
UPSIDE_DOWN = 0.7  # a face that is upside down mostly scores more
TURN_MARGIN = 0.02  # most faces are upright, so a turned one must score so much more
UPRIGHT, SETTLED = math.radians(12), math.radians(4)
TILT_GAIN, MAX_STEP, SCORE_NOISE = 2.7, math.radians(30), 0.01
LOOKS = 4  # at a tilted face
FIRST_SIDE, SECOND_SIDE, ZOOM = 320, 800, 2.5  # the longest sides that a photo is searched at
SMALL, SMALLEST = 40, 16  # in a search's pixels, the faces that it places well, and that it finds
TILE, OVERLAP = 1280, 192
VIEW, VIEW_FACE = 128, 64  # the sides of a second look, and of the face in it
RIVAL = 0.6  # of the subject's size, from which another face could be the one that is meant

Wanted = Literal["subject", "everyone"]


@dataclass(frozen=True, eq=False)
class Detection:
    """In the photo's pixels."""

    centre: complex
    extent: complex  # the width and height of its box
    landmarks: Points  # [5, 2]
    score: float
    view: float = 0  # the tilt that was upright to the detector, clockwise in radians

    @property
    def size(self) -> float:
        return math.sqrt(self.extent.real * self.extent.imag)

    @cached_property
    def to_crop(self) -> Similarity:
        return Similarity.fit(self.landmarks, TEMPLATE)

    @property
    def lean(self) -> float:
        """Its tilt in that view: that of its points, with the part that YuNet leaves out."""
        x = self.landmarks @ [1, 1j]
        across, down = x[1] - x[0] + x[4] - x[3], x[3] + x[4] - x[0] - x[1]
        reported = cmath.phase((across - 1j * down) * cmath.rect(1, -self.view))
        return TILT_GAIN * reported

    def box(self, pixels: Pixels) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, within the photo."""
        first, last = self.centre - self.extent / 2, self.centre + self.extent / 2
        height, width = map(float, pixels.shape[:2])
        return (
            max(0.0, first.real),
            max(0.0, first.imag),
            min(width, last.real),
            min(height, last.imag),
        )

    def prominence(self, pixels: Pixels) -> float:
        """Its size × exp(-(4r)²), at a distance r from the centre as a share of the sides."""
        x, y = self.centre.real / pixels.shape[1] - 0.5, self.centre.imag / pixels.shape[0] - 0.5
        return self.size * math.exp(-16 * (x * x + y * y))

    def rivals(self, subject: "Detection", pixels: Pixels) -> bool:
        """Whether it is not much smaller than the subject, and not cut off by the frame."""
        x, y = self.centre.real, self.centre.imag
        from_edge = min(x, y, pixels.shape[1] - x, pixels.shape[0] - y)
        return self.size >= RIVAL * subject.size and from_edge > 0.42 * self.size

    def overlaps(self, other: "Detection") -> bool:
        return abs(self.centre - other.centre) < 0.45 * max(self.size, other.size)


class Detector:
    """The weights come from `file`, else the MLFF_DETECTOR variable, else Hugging Face."""

    def __init__(self, file: StrPath | None = None) -> None:
        self._network = YuNet(file)

    def find(self, pixels: Pixels, wanted: Wanted = "everyone") -> list[Detection]:
        """The subject first, which is the most prominent. Faces that are not wanted cost little."""
        faces: list[Detection] = []
        image, turns = Image.fromarray(pixels), 0
        for level, side in enumerate(_sides(max(image.size))):
            scale = side / max(image.size)
            small = image.resize([max(1, round(x * scale)) for x in image.size], reducing_gap=2)
            canvas = corrected(plain := np.asarray(small))
            found = self._search(canvas, scale, turns)
            if canvas is not plain:  # stretching a plain background ruins a small face on it
                found += self._search(plain, scale, turns)
            self._add(faces, pixels, wanted, found, _rough(scale))
            # A face that fills the frame needs some room around it.
            if not level and not _any_likely(faces):
                self._add(faces, pixels, wanted, self._look(pixels, _whole(pixels), 160), 0)
            if level < 2:
                turns = self._search_turned(faces, pixels, wanted, canvas, scale, turns)
            best = max((x.prominence(pixels) for x in faces if x.score >= LIKELY), default=0)
            if wanted == "subject" and best > 2 * SMALLEST / scale:
                break
        faces.sort(key=lambda face: -face.prominence(pixels))
        return [x for x in faces if x is faces[0] or _is_wanted(x, faces[0], pixels, wanted)]

    def subject(self, pixels: Pixels) -> Detection:
        if not (faces := self.find(pixels, "subject")):
            raise NoFaceError("found no face")
        return faces[0]

    def glance(self, pixels: Pixels) -> list[Detection]:
        """What one pass over a small upright image finds, however doubtful."""
        return self._pass(corrected(pixels), Similarity(1, 0))

    def align(self, pixels: Pixels) -> Pixels:
        """The subject's five-point crop."""
        return self.subject(pixels).to_crop.apply(pixels, CROP)

    def _search_turned(
        self,
        faces: list[Detection],
        pixels: Pixels,
        wanted: Wanted,
        canvas: Pixels,
        scale: float,
        done: int,
    ) -> int:
        """Where the photo may not be upright. Returns the quarter turns that suit its best face."""

        def best_turns() -> int:
            best = max(faces, key=lambda face: face.score, default=None)
            return round(best.view / (math.pi / 2)) % 4 if best else 0

        for turns in 1, 3, 2:
            if turns != done and (not _any_likely(faces) or turns == best_turns()):
                self._add(faces, pixels, wanted, self._search(canvas, scale, turns), _rough(scale))
        return best_turns() if _any_likely(faces) else 0

    def _search(self, canvas: Pixels, scale: float, turns: int) -> list[Detection]:
        """In the photo at `scale`, turned anticlockwise. Tiles bound the network's memory."""
        turned, (height, width) = np.rot90(canvas, turns), canvas.shape[:2]
        corner = (0, width, complex(width, height), 1j * height)[turns]
        found = []
        starts = (range(0, max(1, x - OVERLAP), TILE - OVERLAP) for x in turned.shape[:2])
        for top, left in product(*starts):
            back = Similarity(1j**turns / scale, (1j**turns * complex(left, top) + corner) / scale)
            found += self._pass(turned[top : top + TILE, left : left + TILE], back)
        return found

    def _look(self, pixels: Pixels, view: Similarity, side: int) -> list[Detection]:
        return self._pass(corrected(view.apply(pixels, side)), view.inverse())

    def _pass(self, canvas: Pixels, back: Similarity) -> list[Detection]:
        found = []
        for row in self._network(canvas).astype(float):
            extent = complex(*row[2:4]) * abs(back.a)
            if abs(back.a.imag) > abs(back.a.real):
                extent = complex(extent.imag, extent.real)
            centre = back.a * complex(*(row[:2] + row[2:4] / 2)) + back.b
            if min(row[2:4]) > 4 and np.ptp(row[4:14:2]) + np.ptp(row[5:14:2]) > 1:
                points = back(row[4:14].reshape(5, 2))
                found.append(Detection(centre, extent, points, float(row[14]), cmath.phase(back.a)))
        return found

    def _add(
        self,
        faces: list[Detection],
        pixels: Pixels,
        wanted: Wanted,
        found: list[Detection],
        rough: float,
    ) -> None:
        """Adds those that are new, or better than what is there. A face under the size `rough`
        gets a second look even if its score is high."""
        for face in sorted(found, key=lambda face: -face.score):
            if any(x.score >= min(LIKELY, face.score + 0.05) and x.overlaps(face) for x in faces):
                continue
            sure = [x for x in faces if x.score >= SURE]
            # A second look moves a face a little, so one that is nearly wanted gets one.
            larger = replace(face, extent=1.3 * face.extent)
            if sure and not _is_wanted(
                larger, max(sure, key=lambda x: x.prominence(pixels)), pixels, wanted
            ):
                continue
            # A tilt lowers the score, so the higher that is, the more lean is let pass.
            allowed = UPRIGHT * min(1, (face.score - SURE) / (2 * SCORE_NOISE))
            if abs(face.lean) >= allowed or face.size < rough:
                face = self._examine(
                    pixels, face, may_be_turned=not sure or face.score > UPSIDE_DOWN
                )
            rivals = [x for x in faces if x.overlaps(face)]
            margin = TURN_MARGIN * (math.cos(face.view) < 0.5)
            if face.score >= PLAUSIBLE and all(x.score + margin < face.score for x in rivals):
                faces[:] = [*(x for x in faces if x not in rivals), face]

    def _examine(self, pixels: Pixels, face: Detection, may_be_turned: bool) -> Detection:
        best = self._settle(pixels, face)
        if best.score < SURE and may_be_turned:
            turned = (self._again(pixels, face, face.view + x * math.pi / 4) for x in range(1, 8))
            other = max(filter(None, turned), key=lambda x: x.score, default=None)
            if other and other.score > best.score - 0.1:
                other = self._settle(pixels, other)
                if other.score > best.score + TURN_MARGIN and (
                    other.score > LIKELY or best.score < 0.8
                ):
                    return other
        return best

    def _settle(self, pixels: Pixels, face: Detection) -> Detection:
        """Turns it until the detector sees it upright. A face that looks aside can seem tilted at
        any angle, so a turn that costs much of the score is not kept."""
        looks = [face]
        for _ in range(LOOKS):
            step = max(-MAX_STEP, min(MAX_STEP, face.lean))
            if not (seen := self._again(pixels, face, face.view + step)):
                break
            looks.append(face := seen)
            if abs(face.lean) < SETTLED:
                break
        min_score = max(x.score for x in looks) - SCORE_NOISE
        return next(x for x in reversed(looks) if x.score >= min_score)

    def _again(self, pixels: Pixels, face: Detection, tilt: float) -> Detection | None:
        a = cmath.rect(VIEW_FACE / face.size, -tilt)
        view = Similarity(a, VIEW * (0.5 + 0.5j) - a * face.centre)
        same = (
            x for x in self._look(pixels, view, VIEW) if x.overlaps(face) and x.size > face.size / 2
        )
        return max(same, key=lambda x: x.score, default=None)


def _sides(longest: int) -> Iterator[int]:
    """Down to half of the photo's own scale, where a face that is worth finding has 15 pixels."""
    yield min(longest, FIRST_SIDE)
    last, side = max(min(longest, SECOND_SIDE), longest // 2), FIRST_SIDE
    while side < last:
        side = min(last, round(side * ZOOM))
        yield side


def _is_wanted(face: Detection, subject: Detection, pixels: Pixels, wanted: Wanted) -> bool:
    return wanted == "everyone" or face.prominence(pixels) > subject.prominence(pixels)


def _rough(scale: float) -> float:
    """The size below which a face's points are rough, or the photo has detail that would help."""
    return VIEW_FACE / scale if scale < 1 else SMALL


def _any_likely(faces: list[Detection]) -> bool:
    return any(face.score >= LIKELY for face in faces)


def _whole(pixels: Pixels) -> Similarity:
    """Into the middle 100 pixels of 160."""
    a = 100 / max(pixels.shape[:2])
    return Similarity(a, 80 + 80j - a * complex(*pixels.shape[1::-1]) / 2)

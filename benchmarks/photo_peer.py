"""face_recognition with its defaults, behind the methods that `benchmarks.photos` calls.

It has no rule for a photo's subject, so it gets the face nearest to the middle. Its detector needs
room around a face, so a five-point crop is padded, and where it still finds none, it is given the
crop's box.
"""

import numpy as np
from PIL import Image

from mlff.data.pair_lists import read_pairs
from mlff.evaluation.metrics import verification

TOLERANCE = 0.6  # its default
CLUSTER_DISTANCE = 0.5  # that of dlib's clustering example
PAD, CROP_BOX = 30, (62, 126, 142, 46)


class FaceRecognition:
    def __init__(self):
        import face_recognition

        self.library, self._of_file = face_recognition, {}

    def encode(self, image, is_crop=False):
        pixels = np.asarray(image.convert("RGB"))
        if is_crop:
            pixels = np.pad(pixels, ((PAD, PAD), (PAD, PAD), (0, 0)), "edge")
        boxes = self.library.face_locations(pixels) or [CROP_BOX] * is_crop
        if not boxes:
            return None
        height, width = pixels.shape[:2]
        box = min(boxes, key=lambda x: np.hypot(x[0] + x[2] - height, x[1] + x[3] - width))
        return self.library.face_encodings(pixels, [box])[0]

    def crops(self, paths):
        for path in set(paths) - set(self._of_file):
            self._of_file[path] = self.encode(Image.open(path), is_crop=True)
        return np.array([self._of_file[path] for path in paths])

    def read(self, images):
        return list(map(self.encode, images))

    def matches(self, first, second):
        def match(a, b):
            return a is not None and b is not None and np.linalg.norm(a - b) <= TOLERANCE

        return np.array([[match(a, b) for b in second] for a in first])

    def pairs(self, lfw):
        pairs = read_pairs(lfw / "pairs.txt", lfw / "faces")
        x = self.crops(pairs.images)
        scores = -np.linalg.norm(x[pairs.first] - x[pairs.second], axis=1)
        return verification(scores, pairs.same, pairs.folds).accuracy, 0

    def namer(self, enrolled):
        people = [person for person, photos in enrolled.items() for _ in photos]
        known = self.crops([photo for photos in enrolled.values() for photo in photos])

        def name(photos):
            distances = (self.library.face_distance(known, x) for x in self.crops(photos))
            return [people[x.argmin()] if x.min() <= TOLERANCE else None for x in distances]

        return name

    def cluster(self, photos):
        import dlib

        vectors = list(map(dlib.vector, self.crops(photos)))
        return np.array(dlib.chinese_whispers_clustering(vectors, CLUSTER_DISTANCE))

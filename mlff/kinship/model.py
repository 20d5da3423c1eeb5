"""A kinship model that is trained on all of a data set, and its file."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..cores import sharing_cores
from ..errors import MlffError
from ..faces.detection import Detector
from ..files import StrPath
from ..models.embedder import Embedder
from ..models.storage import open_tensors, save_tensors
from .crops import crop
from .datasets import open_pairs
from .features import describe
from .levels import LevelScorer
from .recipes import Recipe
from .scorer import Scorer
from .validation import cross_validate, fit, mix, recipe_for, scorer_for

KIND = "kinship model"
NEEDS_FACE_MODEL = "this model needs the face model that it was trained with"


@dataclass(frozen=True)
class Resemblance:
    """What `KinshipModel.verify` finds."""

    score: float
    threshold: float
    kin: bool  # which side of the threshold; this proves no parentage
    accuracy: float  # how often that side was right in cross-validation, on half kin and half not


@dataclass(frozen=True)
class KinshipModel:
    """Scores how much a parent and a child resemble each other."""

    scorer: Scorer | LevelScorer
    style: str  # of its crops
    threshold: float
    accuracy: float
    face_model: str | None  # the fingerprint of the one whose features it takes

    def verify(
        self,
        parent: object,
        child: object,
        *,
        face_model: Embedder | None = None,
        detector: StrPath | None = None,
    ) -> Resemblance:
        """Scores one pair.

        Args:
            parent, child: the images.
            face_model: the one that this model was trained with, if there was one.
            detector: YuNet's ONNX file, for photos that are not crops.

        Returns:
            The `score`, and on which side of the `threshold` it lies.
        """
        if self.face_model and (face_model is None or face_model.fingerprint() != self.face_model):
            remedy = "this is another one" if face_model else "use --face-model"
            raise MlffError(f"{NEEDS_FACE_MODEL}: {remedy}")
        finder = Detector(detector)
        crops = np.stack([crop(image, self.style, finder) for image in (parent, child)])
        recipe = self.scorer.recipe
        features: Any = describe(crops, recipe, face_model)  # of the kind that its scorer takes
        if self.face_model and not self.scorer.takes(features):
            raise MlffError(f"{NEEDS_FACE_MODEL}: an ONNX export and its source have other levels")
        score = mix(self.scorer.cosines(features[:1], features[1:]).numpy(), recipe.share).item()
        return Resemblance(score, self.threshold, score > self.threshold, self.accuracy)

    def save(self, path: StrPath) -> None:
        """It replaces a kinship model that is there, and no other file."""
        info = {name: value for name, value in vars(self).items() if name != "scorer"}
        save_tensors(
            path, KIND, info | {"recipe": asdict(self.scorer.recipe)}, self.scorer.tensors()
        )


def load(path: StrPath) -> KinshipModel:
    """Opens a file that `KinshipModel.save` wrote. No code from it is run."""
    with open_tensors(path, KIND) as stored:
        recipe = Recipe(**stored.info.pop("recipe"))
        return KinshipModel(scorer_for(recipe).from_tensors(recipe, stored.tensors), **stored.info)


def train(
    data: StrPath,
    method: str = "default",
    *,
    input: str | None = None,
    face_model: Embedder | None = None,
    detector: StrPath | None = None,
    seed: int = 0,
) -> KinshipModel:
    """Fits one model to all relations. Out-of-fold scores choose its settings and threshold.

    Args:
        data: KinFaceW-I, KinFaceW-II, UB KinFace, or a list of parent and child paths.
        method: a name in `RECIPES`.
        input: "pixels", "hog" or "mlff"; by default the method's own, or "mlff" with a face model.
        face_model: what `mlff.load` gives, to score its levels.
        detector: YuNet's ONNX file, for photos that are not crops.
        seed: for the folds and the pairs of strangers, where the data has none.

    Returns:
        The model, with its cross-validated `accuracy`.
    """
    recipe = replace(recipe_for(method, input, face_model), pooled=True)
    with sharing_cores() as share_cores:
        pairs = open_pairs(data, Detector(detector), grey_ub=face_model is None, seed=seed)
        features = describe(pairs.crops, recipe, face_model)
        validation = cross_validate(recipe, features, pairs, share_cores)
        scorer = fit(validation.recipe, features, pairs, pairs.kin, share_cores)
    return KinshipModel(
        scorer,
        pairs.style,
        validation.threshold,
        validation.summary(pairs).accuracy,
        face_model.fingerprint() if face_model and recipe.input in ("mlff", "levels") else None,
    )

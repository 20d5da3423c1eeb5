"""Five-fold cross-validation, in which nothing is chosen on the fold that is tested."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cores import sharing_cores
from ..errors import MlffError, require
from ..evaluation.metrics import Flags, Scores, best_threshold, standard_error
from ..evaluation.plots import plot_roc, prepare_plots
from ..faces.detection import Detector
from ..files import StrPath
from ..models.embedder import Embedder
from ..results import Result
from .datasets import FOLDS, KinPairs, open_pairs
from .features import Features, describe
from .levels import LevelScorer
from .recipes import RECIPES, Recipe
from .scorer import Scorer

log = logging.getLogger(__name__)

LEVEL_CENTRES = 256  # a network has a whole level to cover, and not one patch


class Summary(Result):
    accuracy: float  # the mean over relations and folds
    standard_error: float
    by_relation: dict[str, float]


class KinshipEvaluation(Summary):
    """Its own figures are the first method's."""

    pairs: int
    methods: dict[str, Summary]


@dataclass(frozen=True)
class Validation:
    scores: Scores  # each pair's, from a model that saw nothing of its fold
    thresholds: Scores  # what each pair is judged at
    # What all the folds choose, for a model that is fitted to all of them.
    recipe: Recipe
    threshold: float

    def summary(self, pairs: KinPairs) -> Summary:
        right = (self.scores > self.thresholds) == pairs.kin
        relations = dict.fromkeys(pairs.relation.tolist())
        table = np.array(
            [
                [
                    right[(pairs.relation == name) & (pairs.fold == fold)].mean()
                    for fold in range(FOLDS)
                ]
                for name in relations
            ]
        )
        return Summary(
            accuracy=float(table.mean()),
            standard_error=standard_error(table.mean(0).tolist()),
            by_relation=dict(zip(relations, table.mean(1).tolist(), strict=True)),
        )


def scorer_for(recipe: Recipe) -> Any:
    """The class that takes the features which `describe` gives for this recipe."""
    return LevelScorer if recipe.input == "levels" else Scorer


def mix(cosines: NDArray[np.floating[Any]], share: float) -> Scores:
    """The score, from a scorer's two cosines."""
    return (1 - share) * cosines[0] + share * cosines[1]


def fit(
    recipe: Recipe,
    features: Features,
    pairs: KinPairs,
    chosen: Flags,
    between_steps: Callable[[], None] = lambda: None,
) -> Any:
    between_steps()
    chosen = chosen & pairs.kin
    return scorer_for(recipe).fit(
        recipe, features[pairs.parent[chosen]], features[pairs.child[chosen]], between_steps
    )


def _unseen_cosines(
    recipe: Recipe,
    features: Features,
    pairs: KinPairs,
    groups: list[Flags],
    between_steps: Callable[[], None],
) -> NDArray[np.float64]:
    """[:, a, i] is pair i's, by a fit to its group that saw neither fold a nor the pair's own."""
    cosines = np.zeros((2, FOLDS, len(pairs.kin)))
    for group, (a, b) in product(groups, combinations_with_replacement(range(FOLDS), 2)):
        seen = group & (pairs.fold != a) & (pairs.fold != b)
        scorer = fit(recipe, features, pairs, seen, between_steps)
        for unseen, own in {(a, b), (b, a)}:
            test = group & (pairs.fold == own)
            cosines[:, unseen, test] = scorer.cosines(
                features[pairs.parent[test]], features[pairs.child[test]]
            ).numpy()
    return cosines


def choose(candidates: dict[Recipe, Scores], kin: Flags) -> tuple[Recipe, float]:
    """The best recipe and its threshold. The area under the ROC is less noisy than accuracy."""
    area = require("sklearn.metrics", "kinship").roc_auc_score
    best = max(candidates, key=lambda recipe: area(kin, candidates[recipe]))
    return best, best_threshold(candidates[best], kin)


def cross_validate(
    recipe: Recipe,
    features: Features,
    pairs: KinPairs,
    between_steps: Callable[[], None] = lambda: None,
) -> Validation:
    """A fold's floor, share and threshold come from the other four, each scored by a fit to the
    other three."""
    count = len(pairs.kin)
    relations = [pairs.relation == x for x in np.unique(pairs.relation)]
    groups = [np.ones(count, bool)] if recipe.pooled else relations
    candidates: dict[Recipe, Scores] = {}
    for floored in (replace(recipe, floor=floor) for floor in recipe.floors):
        cosines = _unseen_cosines(floored, features, pairs, groups, between_steps)
        candidates |= {replace(floored, share=x): mix(cosines, x) for x in recipe.shares}
    scores, thresholds = np.zeros(count), np.zeros(count)
    for group, fold in product(groups, range(FOLDS)):
        others, test = group & (pairs.fold != fold), group & (pairs.fold == fold)
        inner = {name: x[fold, others] for name, x in candidates.items()}
        best, thresholds[test] = choose(inner, pairs.kin[others])
        scores[test] = candidates[best][fold, test]
    outer = {name: x[pairs.fold, np.arange(count)] for name, x in candidates.items()}
    return Validation(scores, thresholds, *choose(outer, pairs.kin))


def recipe_for(method: str, input: str | None, face_model: Embedder | None) -> Recipe:
    if method not in RECIPES:
        raise MlffError(f"method: got {method!r}, expected one of {', '.join(RECIPES)}")
    recipe, input = RECIPES[method], input or ("mlff" if face_model else None)
    if face_model and input in ("pixels", "hog"):
        log.warning("The input is %s, so the face model's levels are not used.", input)
    if not input or recipe.input == "colour":
        return recipe
    if input in ("mlff", "levels"):
        if method == "paper":  # it has one network, which cannot take levels of several shapes
            return replace(recipe, input="mlff")
        return replace(recipe, input="levels", centres=LEVEL_CENTRES)
    # A whole image has more directions than there are faces to whiten them by.
    return replace(recipe, input=input, whitened=recipe.whitened and input != "pixels")


def evaluate(
    data: StrPath,
    methods: tuple[str, ...] = ("default",),
    *,
    input: str | None = None,
    face_model: Embedder | None = None,
    normalise_colour: bool = False,
    detector: StrPath | None = None,
    seed: int = 0,
    plots: StrPath | None = None,
) -> KinshipEvaluation:
    """Cross-validates in five folds.

    Args:
        data: KinFaceW-I, KinFaceW-II, UB KinFace, or a list of parent and child paths.
        methods: names in `RECIPES`.
        input: "pixels", "hog" or "mlff"; by default the method's own, or "mlff" with a face model.
        face_model: what `mlff.load` gives, to score its levels.
        normalise_colour: remove each image's overall colour first.
        detector: YuNet's ONNX file, for photos that are not crops.
        seed: for the folds and the pairs of strangers, where the data has none.
        plots: a folder for each relation's ROC.

    Returns:
        The first method's `accuracy` and its figures `by_relation`, and all the `methods`' too.
    """
    if plots:
        prepare_plots(plots, "roc")
    recipes = {name: recipe_for(name, input, face_model) for name in methods}
    with sharing_cores() as share_cores:
        pairs = open_pairs(data, Detector(detector), grey_ub=face_model is None, seed=seed)
        described: dict[str, Features] = {}
        results = {}
        for name, recipe in sorted(recipes.items(), key=lambda item: not item[1].mirrored):
            if recipe.input not in described:
                described[recipe.input] = describe(
                    pairs.crops, recipe, face_model, normalise_colour
                )
            results[name] = cross_validate(
                recipe, described[recipe.input][:, : 1 + recipe.mirrored], pairs, share_cores
            )
    if plots:
        groups = {name: pairs.relation == name for name in np.unique(pairs.relation).tolist()}
        curves = {name: (results[methods[0]].scores[x], pairs.kin[x]) for name, x in groups.items()}
        plot_roc(plots, curves, f"Kinship ROC: {methods[0]}", "linear")
    summaries = {name: results[name].summary(pairs) for name in recipes}
    return KinshipEvaluation(**summaries[methods[0]], pairs=len(pairs.kin), methods=summaries)

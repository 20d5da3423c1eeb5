"""Five-fold cross-validation, in which nothing is chosen on the fold that is tested."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from torch import Tensor

from ..cores import sharing_cores
from ..errors import MlffError
from ..evaluation.metrics import Flags, Scores, best_threshold, standard_error
from ..evaluation.plots import plot_roc, prepare_plots
from ..faces.detection import Detector
from ..files import StrPath
from ..models.embedder import Embedder
from ..results import Result
from .datasets import FOLDS, KinPairs, open_pairs
from .features import describe
from .recipes import RECIPES, Recipe
from .scorer import Scorer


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


def fit(
    recipe: Recipe,
    features: Tensor,
    pairs: KinPairs,
    chosen: Flags,
    between_steps: Callable[[], None] = lambda: None,
) -> Scorer:
    between_steps()
    chosen = chosen & pairs.kin
    return Scorer.fit(
        recipe, features[pairs.parent[chosen]], features[pairs.child[chosen]], between_steps
    )


def cross_validate(
    recipe: Recipe,
    features: Tensor,
    pairs: KinPairs,
    between_steps: Callable[[], None] = lambda: None,
) -> Validation:
    """A fold's threshold comes from the other four, each scored by a fit to the other three."""
    # scores[a, i] is pair i's, by the model that saw neither fold a nor the pair's own.
    scores, thresholds = np.zeros((FOLDS, len(pairs.kin))), np.zeros(len(pairs.kin))
    everyone = np.ones(len(pairs.kin), bool)
    for group in (
        [everyone] if recipe.pooled else [pairs.relation == x for x in np.unique(pairs.relation)]
    ):
        for a, b in [*combinations(range(FOLDS), 2), *((a, a) for a in range(FOLDS))]:
            scorer = fit(
                recipe,
                features,
                pairs,
                group & (pairs.fold != a) & (pairs.fold != b),
                between_steps,
            )
            for unseen, own in {(a, b), (b, a)}:
                test = group & (pairs.fold == own)
                scores[unseen, test] = scorer(
                    features[pairs.parent[test]], features[pairs.child[test]]
                ).numpy()
        for fold in range(FOLDS):
            others = group & (pairs.fold != fold)
            thresholds[group & ~others] = best_threshold(scores[fold, others], pairs.kin[others])
    return Validation(scores[pairs.fold, np.arange(len(pairs.kin))], thresholds)


def recipe_for(method: str, input: str | None, face_model: Embedder | None) -> Recipe:
    if method not in RECIPES:
        raise MlffError(f"method: got {method!r}, expected one of {', '.join(RECIPES)}")
    recipe, input = RECIPES[method], input or ("mlff" if face_model else None)
    if not input or recipe.input == "colour":
        return recipe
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
    """Each method's accuracy by relation."""
    if plots:
        prepare_plots(plots, "roc")
    recipes = {name: recipe_for(name, input, face_model) for name in methods}
    with sharing_cores() as share_cores:
        pairs = open_pairs(data, Detector(detector), grey_ub=face_model is None, seed=seed)
        described: dict[str, Tensor] = {}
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
        groups = {name: pairs.relation == name for name in np.unique(pairs.relation)}
        curves = {name: (results[methods[0]].scores[x], pairs.kin[x]) for name, x in groups.items()}
        plot_roc(plots, curves, f"Kinship ROC: {methods[0]}", "linear")
    summaries = {name: results[name].summary(pairs) for name in recipes}
    return KinshipEvaluation(**summaries[methods[0]], pairs=len(pairs.kin), methods=summaries)

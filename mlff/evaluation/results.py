"""What `evaluate` returns. Accuracies and rates are fractions."""

from ..results import Result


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


class ClosedSet(Result):
    accuracy: float  # of decision fusion, or of a baseline's one feature
    photos: int
    by_feature: dict[str, float]
    overlap: str  # "not trained on", or "overlap unknown"
    by_group: dict[str, PhotoGroup] | None = None


class PairFigures(Result):
    accuracy: float
    standard_error: float
    thresholds: list[float]  # one for each fold
    auc: float
    eer: float
    tar_at_far: dict[str, float]


class Verification(Result):
    overlap: str  # "unseen people", "trained on N of these M …", or "overlap unknown"
    accuracy: float | None  # of the templates; None if all pairs are of one kind
    pairs: int
    by_feature: dict[str, PairFigures]
    refused_pairs: int | None = None  # of the listed ones; they count as errors in each accuracy
    by_group: dict[str, PairGroup] | None = None  # of the templates


class Identification(Result):
    gallery: int
    probes: int
    strangers: int
    rank: dict[str, float]
    dir_at_far: dict[str, float]


class Evaluation(Result):
    accuracy: float | None  # the closed set's if there is one, else the verification's
    closed_set: ClosedSet | None = None
    verification: Verification | None = None
    identification: Identification | None = None
    unusable_images: int

"""Sorts templates by person with average linkage, in memory that grows only with their number."""

import numpy as np
import torch
from numpy.typing import NDArray

import mlff_kernels as mk

from ..data.faces import Indices
from ..errors import require
from ..models.embedder import Templates

BLOCK = 3000  # items whose distances are held at once
NEIGHBOURS = 10


def group(templates: Templates, slack: NDArray[np.float64], threshold: float) -> Indices:
    """A label for each template. Groups merge while their mean similarity is above `threshold`.

    Two templates' similarity counts for less by the product of their `slack`. Both are means of
    products, so a group can stand in for its members by its means. Where too many are linked to
    merge at once, the nearest merge first, and the groups that they give are merged in turn.
    """
    labels = np.arange(len(templates))
    means: Templates = np.hstack([templates, slack[:, None]], dtype=np.float32)
    sizes = np.ones(len(means), np.float32)
    while len(means) > 1:
        blocks, whole = _blocks(means[:, :-1], threshold)
        merged, count = np.empty(len(means), np.int64), 0
        for block in blocks:
            merged[block] = count + _link(means[block], threshold)
            count = int(merged[block].max()) + 1
        labels = merged[labels]
        if whole or count == len(means):
            break
        totals = np.zeros((count, means.shape[1]), np.float32)
        np.add.at(totals, merged, means * sizes[:, None])
        sizes = np.bincount(merged, sizes).astype(np.float32)
        means = totals / sizes[:, None]
    return labels


def _link(means: Templates, threshold: float) -> Indices:
    if len(means) == 1:
        return np.zeros(1, np.int64)
    distances = 1 - means[:, :-1] @ means[:, :-1].T + means[:, -1:] * means[:, -1]
    clustering = require("sklearn.cluster", "align").AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=1 - threshold
    )
    return clustering.fit_predict(distances.clip(0))


def _blocks(vectors: Templates, threshold: float) -> tuple[list[Indices], bool]:
    """Sets of at most BLOCK items, and whether no link between neighbours runs between two."""
    if len(vectors) <= BLOCK:
        return [np.arange(len(vectors))], True
    sparse, graphs = (require(x, "align") for x in ("scipy.sparse", "scipy.sparse.csgraph"))
    x = torch.from_numpy(np.ascontiguousarray(vectors))
    with torch.autocast("cpu", enabled=False):
        cosines, nearest = (y.numpy() for y in mk.top_classes(x, x, NEIGHBOURS + 1))

    def components(neighbours: int) -> Indices:
        rows, ranks = np.nonzero(cosines[:, : neighbours + 1] > threshold)
        links = np.ones(len(rows), bool), (rows, nearest[rows, ranks])
        return graphs.connected_components(sparse.csr_array(links, (len(x), len(x))), False)[1]

    wide = components(NEIGHBOURS)
    too_large = np.bincount(wide)[wide] > BLOCK
    labels = np.where(too_large, len(x) + components(1), wide)
    order = np.argsort(labels, kind="stable")
    # Small sets share a block, since each call costs more than a few distances.
    blocks, start = [], 0
    for end in [*np.flatnonzero(np.diff(labels[order])) + 1, len(order)]:
        if end - start >= BLOCK // 8 or end == len(order):
            blocks += np.array_split(order[start:end], -(-(end - start) // (BLOCK + BLOCK // 8)))
            start = end
    return blocks, not too_large.any()

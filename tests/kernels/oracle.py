"""The paper's equations as plain loops, sharing no code with the package. Inputs are float64."""

import math

import torch


def subspace_fuse(features, weight, centers):
    (n, d), (k, f) = features.shape[-2:], centers.shape
    parts = []
    for j in range(k):
        total = 0
        for i in range(n):
            p = features[..., i, :] @ weight[:, j * f : (j + 1) * f]
            sw = torch.exp(-((p - centers[j]) ** 2).sum(-1, keepdim=True) / d)  # (1)
            total = total + sw * p  # (2)
        parts.append(total)
    return torch.cat(parts, -1)  # (3)


def cosines(feature, class_weight):
    return class_weight @ feature / (class_weight.norm(dim=1) * feature.norm())


def am_softmax(scores, label, scale, margin, kind):
    """(11), for one sample."""
    own = scores[label] - margin
    if kind == "arc":
        angle = torch.acos(scores[label]) + margin
        own = torch.cos(angle) if angle <= math.pi else scores[label] - margin * math.sin(margin)
    others = torch.cat([scores[:label], scores[label + 1 :]])
    # -log(e^own / (e^own + Σ e^other)), divided through by e^own
    return torch.log1p(torch.exp(scale * (others - own)).sum())


def over_batch(loss_of, features, labels, reduction, ignore_index):
    pairs = list(zip(features, labels.tolist(), strict=True))
    losses = torch.stack(
        [0 * loss_of(x, 0) if y == ignore_index else loss_of(x, y) for x, y in pairs]
    )
    counted = sum(y != ignore_index for _, y in pairs)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counted}[reduction]


def margin_loss(
    features,
    class_weight,
    labels,
    scale=30,
    margin=0.35,
    kind="additive",
    reduction="mean",
    ignore_index=-100,
):
    def loss_of(feature, label):
        return am_softmax(cosines(feature, class_weight), label, scale, margin, kind)

    return over_batch(loss_of, features, labels, reduction, ignore_index)


def center_weights(features, center):
    return torch.exp(-((features - center) ** 2).sum(-1) / len(center))  # (4)


def decision(levels, center, class_weight):
    dw = center_weights(levels, center)
    return sum(w * cosines(level, class_weight) for w, level in zip(dw, levels, strict=True))  # (5)


def mlff_loss(
    features,
    center,
    class_weight,
    labels,
    scale=30,
    margin=0.35,
    kind="additive",
    reduction="mean",
    ignore_index=-100,
):
    def loss_of(levels, label):
        each = [am_softmax(cosines(x, class_weight), label, scale, margin, kind) for x in levels]
        df = decision(levels, center, class_weight)
        return sum(each) + am_softmax(df, label, scale, margin, "additive")  # (12), (13)

    return over_batch(loss_of, features, labels, reduction, ignore_index)

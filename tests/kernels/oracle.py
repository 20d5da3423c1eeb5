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


def center_weights(features, center):
    return torch.exp(-((features - center) ** 2).sum(-1) / len(center))  # (4)


def decision(levels, center, class_weight):
    dw = center_weights(levels, center)
    return sum(w * cosines(level, class_weight) for w, level in zip(dw, levels, strict=True))  # (5)


def top_classes(features, class_weight, k, decision_center):
    return torch.stack([decision(x, decision_center, class_weight) for x in features]).topk(k)


def with_margin(cosine, margin, kind):
    """The papers' own formulas, through the angle."""
    if kind == "additive":
        return cosine - margin
    theta = torch.acos(cosine)
    if kind == "combined":  # Deng et al. 2019
        m1, m2, m3 = margin
        return torch.cos(m1 * theta + m2) - m3
    if kind == "adaface":  # Kim et al. 2022
        g_angle, g_add = margin
        return torch.cos((theta + g_angle).clamp(0, math.pi)) - g_add
    margin = torch.as_tensor(margin, dtype=torch.float64)
    past_pi = theta + margin > math.pi
    return cosine - margin * torch.sin(margin) if past_pi else torch.cos(theta + margin)


def am_softmax(scores, label, scale, margin, kind, weight, smoothing):
    """(11), for one sample, as the cross-entropy to smoothed labels."""
    own = with_margin(scores[label], margin, kind).reshape(1)
    others = torch.cat([scores[:label], scores[label + 1 :]])
    # -log(e^own / (e^own + Σ e^other)), divided through by e^own
    surprise = torch.log1p(torch.exp(scale * (others - own)).sum())
    if not smoothing:
        return weight[label] * surprise
    logits = scale * torch.cat([scores[:label], own, scores[label + 1 :]])
    surprises = torch.log(torch.exp(logits).sum()) - logits
    return (1 - smoothing) * weight[label] * surprise + smoothing * (weight * surprises).mean()


def of_sample(margin, index):
    if isinstance(margin, tuple):
        return tuple(of_sample(term, index) for term in margin)
    return margin[index] if torch.is_tensor(margin) and margin.ndim else margin


def mlff_loss(
    features,
    center,
    class_weight,
    labels,
    scale=30,
    margin=0.35,
    kind="additive",
    weight=None,
    label_smoothing=0,
    reduction="mean",
    ignore_index=-100,
):
    weight = torch.ones(len(class_weight)) if weight is None else weight
    weight = weight.cpu().double()

    def loss_of(levels, label, m):
        def loss(scores, m, kind):
            return am_softmax(scores, label, scale, m, kind, weight, label_smoothing)

        total = sum(loss(cosines(x, class_weight), m, kind) for x in levels)  # (12)
        if center is None:
            return total
        df = decision(levels, center, class_weight)
        return total + loss(df, m[-2] + m[-1] if isinstance(m, tuple) else m, "additive")  # (13)

    losses, counted = [], 0
    for index, (levels, label) in enumerate(zip(features, labels.tolist(), strict=True)):
        ignored = label == ignore_index
        losses.append(
            (not ignored) * loss_of(levels, 0 if ignored else label, of_sample(margin, index))
        )
        counted += 0 if ignored else weight[label]
    losses = torch.stack(losses)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counted}[reduction]


def margin_loss(features, class_weight, labels, **options):
    return mlff_loss(features[:, None], None, class_weight, labels, **options)

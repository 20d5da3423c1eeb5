"""The paper's equations as plain loops, sharing no code with the package. Inputs are float64."""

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

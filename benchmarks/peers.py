"""What the fused operators are raced against."""

import importlib.util
import io
import warnings

import torch
from torch.utils.checkpoint import checkpoint

import mlff_kernels as mk


def compiled(function, reset=True):
    if reset:
        torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def onnx_runtime(function, features, *parameters):
    """A call with the parameters as constants, which lets it pack them once; None without ONNX."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        return None
    import onnxruntime

    constants = [parameter.detach() for parameter in parameters]

    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x, *constants)

    model, options = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Model(), (features,), model, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.getvalue(), options)
    feed = {"x": features.detach().numpy()}
    return lambda: session.run(None, feed)


def chunked_margin_loss(chunk=4096):
    """AM-Softmax a chunk of classes at a time; the backward pass computes each one again."""

    def chunk_terms(unit, weight, labels):
        cosines = mk.reference.widen(unit @ mk.reference.normalize(weight).T)
        is_target = labels[:, None] == torch.arange(len(weight), device=labels.device)
        logits = 30 * (cosines - 0.35 * is_target)
        return logits.logsumexp(1), (logits * is_target).sum(1)

    terms = torch.compile(
        lambda *x: checkpoint(chunk_terms, *x, use_reentrant=False), fullgraph=True, dynamic=False
    )

    def loss(features, class_weight, labels):
        unit = mk.reference.normalize(features)
        parts = [
            terms(unit, w, labels - i * chunk) for i, w in enumerate(class_weight.split(chunk))
        ]
        lse, target = map(torch.stack, zip(*parts, strict=True))
        return (lse.logsumexp(0) - target.sum(0)).mean()

    return loss

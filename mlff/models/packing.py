"""A network's products on a CPU, with oneDNN's packed weights and fused last steps.

These are the operators that `torch.compile` uses, without its minute of compiling. They have no
public names, so whoever packs a network checks its result, and does without if it fails.
"""

import operator

import torch
from torch import Tensor, fx, nn
from torch.nn.functional import linear

from .head import LevelHead, pooled


class PackedConvolution(nn.Module):
    """In its weights' dtype. It adds a `residual` if it gets one, and then ReLU if it has one."""

    def __init__(self, layer: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.layer, self.relu, self.dtype = layer, relu, layer.weight.dtype
        self._weights: tuple[object, ...] = ()

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x.to(self.dtype).contiguous(memory_format=torch.channels_last)
        if not self._weights:
            layer = self.layer
            geometry = layer.padding, layer.stride, layer.dilation, layer.groups
            packed = torch.ops.mkldnn._reorder_convolution_weight(layer.weight, *geometry, x.shape)
            self._weights = packed, layer.bias, *geometry
        run, weights = torch.ops.mkldnn._convolution_pointwise, self._weights
        if residual is None:
            return run.default(x, *weights, "relu" if self.relu else "none", [], "")
        return run.binary(
            x,
            residual.to(self.dtype),
            *weights,
            "add",
            None,
            "relu" if self.relu else None,
            [],
            None,
        )


class PackedHead(nn.Module):
    """A level's head in one product, with both its BatchNorms folded in. It takes each cell's
    channels in turn, which is how the map lies in memory."""

    def __init__(self, head: LevelHead, dtype: torch.dtype) -> None:
        super().__init__()
        self.cell, self.dtype = head.cell, dtype
        (before, mean), (after, _) = _scale_and_mean(head.bn2), _scale_and_mean(head.features)
        cells = head.fc.in_features // len(mean)
        weight = head.fc.weight.unflatten(1, (-1, cells)).mT * before * after[:, None, None]
        weight = weight.flatten(1).to(dtype)
        # The bias makes the mean map's feature exact, however the weights were rounded.
        at_mean = head.features(head.fc(head.bn2.bias.repeat_interleave(cells)[None]))[0]
        self.bias = at_mean - linear(mean.repeat(cells), weight.float())
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 8)

    def forward(self, x: Tensor) -> Tensor:
        x = pooled(x, self.cell).permute(0, 2, 3, 1).flatten(1).to(self.dtype)
        return torch.ops.mkldnn._linear_pointwise.default(x, self.weight, self.bias, "none", [], "")


def _scale_and_mean(norm: nn.BatchNorm1d | nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    return norm.weight * (norm.running_var + norm.eps).rsqrt(), norm.running_mean


def pack_heads(module: nn.Module, dtype: torch.dtype) -> None:
    """In place, for float32 ones."""
    for name, layer in list(module.named_modules()):
        if type(layer) is LevelHead:
            module.set_submodule(name, PackedHead(layer, dtype))


def _only_user(node: fx.Node, *targets: object) -> fx.Node | None:
    user = next(iter(node.users), None)
    is_plain = user is not None and len(node.users) == 1 and not user.kwargs
    return (
        user if is_plain and user and user.op != "call_module" and user.target in targets else None
    )


def pack(traced: fx.GraphModule) -> None:
    """In place."""
    graph = traced.graph
    for number, node in enumerate([x for x in graph.nodes if x.op == "call_module"]):
        layer = traced.get_submodule(node.target)
        if (
            type(layer) is not nn.Conv2d
            or layer.padding_mode != "zeros"
            or isinstance(layer.padding, str)
        ):
            continue
        steps, inputs = [node], node.args
        if (added := _only_user(node, "add_", operator.add)) and len(added.all_input_nodes) == 2:
            steps.append(added)
            inputs += tuple(x for x in added.all_input_nodes if x is not node)
        if relu := _only_user(steps[-1], "relu_"):
            steps.append(relu)
        traced.add_submodule(f"packed{number}", PackedConvolution(layer, bool(relu)))
        with graph.inserting_after(steps[-1]):
            steps[-1].replace_all_uses_with(graph.call_module(f"packed{number}", inputs))
        for step in reversed(steps):
            graph.erase_node(step)
    traced.recompile()

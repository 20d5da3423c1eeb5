"""A backbone's convolutions on a CPU, with oneDNN's packed weights and fused last steps.

These are the operators that `torch.compile` uses, without its minute of compiling. They have no
public names, so whoever calls `pack` checks its result, and does without if it fails.
"""

import operator

import torch
from torch import Tensor, fx, nn


class PackedConvolution(nn.Module):
    """In its weights' dtype. It adds a `residual` if it gets one, and then ReLU if it has one."""

    def __init__(self, layer: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.layer, self.relu = layer, relu
        self._packed: Tensor | None = None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        layer = self.layer
        x = x.to(layer.weight.dtype).contiguous(memory_format=torch.channels_last)
        geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        if self._packed is None:
            self._packed = torch.ops.mkldnn._reorder_convolution_weight(
                layer.weight, *geometry, x.shape
            )
        run, weights = (
            torch.ops.mkldnn._convolution_pointwise,
            (self._packed, layer.bias, *geometry),
        )
        if residual is None:
            return run.default(x, *weights, "relu" if self.relu else "none", [], "")
        return run.binary(
            x, residual.to(x.dtype), *weights, "add", None, "relu" if self.relu else None, [], None
        )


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

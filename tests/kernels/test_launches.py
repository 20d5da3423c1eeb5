"""What a step of the head costs a GPU in launches and bytes, counted on tensors with no memory.

Meta tensors take the code that a GPU would, cuBLAS's included. Reading one of their values raises,
so this also shows that no step waits for the GPU, or needs it to have run when it is captured.
"""

import weakref
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

pytest.importorskip("triton")
import mlff_kernels as mk
from mlff_kernels import backends, torch_internals
from mlff_kernels.ops.triton_product import multiply_tile

from .support import triton_tiling

B, N, D = 512, 4, 512
FREE = {"empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view"}


class Counter(TorchDispatchMode):
    """Counts operators that compute or copy, and the bytes of the tensors that are alive."""

    def __init__(self):
        super().__init__()
        self.launches, self.bytes, self.peak = [], 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        if "dtype_out" in function.__name__:  # a product with float32 sums has no meta kernel
            *_, a, b, dtype = args
            result = kwargs["out"]
            assert (result.shape, result.dtype) == (
                (len(a), b.shape[1]),
                dtype,
            ) and a.dtype is b.dtype
        else:
            result = function(*args, **kwargs)
        if not function.is_view and name not in FREE:
            self.launches.append(name)
        old = [x.untyped_storage() for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        for storage in (x.untyped_storage() for x in tree_leaves(result) if torch.is_tensor(x)):
            if not any(storage is x for x in old):
                self.add(storage.nbytes())
                weakref.finalize(storage, self.add, -storage.nbytes())
        return result

    def add(self, size):
        self.bytes += size
        self.peak = max(self.peak, self.bytes)


@pytest.fixture
def step(monkeypatch):
    """Runs a step, and returns its launches and its peak bytes beyond inputs and gradients."""
    counter = Counter()
    monkeypatch.setattr(backends, "_obstacle", lambda *_: None)
    monkeypatch.setattr(backends, "_remembered_choice", backends._choose)
    monkeypatch.setattr(torch_internals, "dispatch_modes", lambda: 0)  # look inside our operators
    kernels = type(multiply_tile)  # compiled or interpreted
    monkeypatch.setattr(
        kernels, "run", lambda kernel, **_: counter.launches.append(kernel.fn.__name__)
    )

    def run(classes, backend, half, features_dtype=torch.float32):
        for module in "subspace_fuse", "margin_loss":  # autocast does not know meta tensors
            monkeypatch.setattr(f"mlff_kernels.ops.{module}.op.autocast_dtype", lambda _: half)
        new = partial(torch.empty, device="meta", requires_grad=True)
        leaves = (
            new(B, N, D, dtype=features_dtype),
            new(D, D),
            new(4, D // 4),
            new(D),
            new(classes, D),
        )
        features, weight, centers, center, class_weight = leaves
        labels = torch.empty(B, dtype=torch.int64, device="meta")
        with triton_tiling(0), counter:
            fused = mk.subspace_fuse(features, weight, centers, backend=backend)
            everything = torch.cat([features, fused[:, None]], 1)
            mk.mlff_loss(everything, center, class_weight, labels, backend=backend).backward()
        return counter.launches, counter.peak - sum(x.grad.nbytes for x in leaves)

    return run


@pytest.mark.parametrize(
    ("half", "features_dtype"),
    [
        (torch.bfloat16, torch.bfloat16),
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.float32),
    ],
)
@pytest.mark.parametrize(("classes", "limit"), [(40, 20), (10**5, 35), (10**6, 150)])
def test_a_step_under_autocast(step, half, features_dtype, classes, limit):
    launches, extra = step(classes, "triton", half, features_dtype)
    assert "score_kernel" in launches and len(launches) <= limit, launches
    cast_weights = classes * D * 2
    assert cast_weights < extra <= (256e6 if classes <= 10**5 else cast_weights + 200e6)


@pytest.mark.parametrize(("classes", "limit"), [(40, 20), (10**5, 35), (10**6, 150)])
def test_a_step_in_float32(step, classes, limit):
    launches, extra = step(classes, "triton", None)
    assert len(launches) <= limit, launches
    assert 0 < extra <= max(256e6, B * (N + 1) * classes * 4 / 10)  # a tenth of the logits alone


@pytest.mark.parametrize("half", [None, torch.bfloat16, torch.float16])
def test_the_torch_back_end_keeps_to_the_same_memory(step, half):
    assert 0 < step(10**5, "torch", half)[1] <= 256e6

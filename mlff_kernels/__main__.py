"""`python -m mlff_kernels` lists the back ends and checks each against float64."""

import sys
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from . import available_backends, mlff_loss, native, reference, subspace_fuse
from .ops.margin.raw import BACKENDS as LOSS_BACKENDS

LIMITS = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def relative_error(
    fused: Callable[..., Tensor], eager: Callable[..., Tensor], inputs: list[Tensor]
) -> float:
    """The worst over the output and every gradient."""

    def results(function: Callable[..., Tensor], tensors: list[Tensor]) -> list[Tensor]:
        leaves = [x.requires_grad_() for x in tensors if x.is_floating_point()]
        output = function(*tensors)
        grads = torch.autograd.grad(output.sum(), leaves)
        return [x.detach().cpu().double() for x in (output, *grads)]

    exact = results(eager, [x.cpu().double() if x.is_floating_point() else x.cpu() for x in inputs])
    pairs = zip(results(fused, inputs), exact, strict=True)
    return torch.stack([(ours - truth).norm() / truth.norm() for ours, truth in pairs]).max().item()


def check(backend: str, device: torch.device, dtype: torch.dtype) -> bool:
    torch.manual_seed(0)

    def draw(*shape: int, std: float = 1) -> Tensor:
        return (std * torch.randn(shape)).to(device, dtype)

    inputs = [draw(33, 4, 96), draw(96, 96, std=0.1), draw(4, 24)]
    errors = [
        relative_error(partial(subspace_fuse, backend=backend), reference.subspace_fuse, inputs)
    ]
    if backend in LOSS_BACKENDS:
        inputs = [
            draw(33, 5, 96),
            draw(96, std=0.3),
            draw(150, 96),
            torch.arange(33, device=device),
        ]
        errors.append(
            relative_error(partial(mlff_loss, backend=backend), reference.mlff_loss, inputs)
        )
    right = all(error < LIMITS[dtype] for error in errors)
    verdict = "ok" if right else "MISMATCH"
    print(f"{device!s:8}{backend:11}{dtype!s:16}error {max(errors):.1e}  {verdict}")
    return right


def main() -> int:
    print(f"PyTorch {torch.__version__}; CPU kernels built for {native.cpu.instruction_set()}")
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    results = [
        check(backend, device, dtype)
        for device in (torch.device("cpu"), *gpus)
        for dtype in LIMITS
        for backend in available_backends(device, dtype)
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

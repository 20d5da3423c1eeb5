"""`python -m mlff_kernels` checks each back end against float64, and shows what "auto" chose."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

import mlff_kernels as mk

from . import backends, native
from .ops import choice_cache
from .ops.loss_steps import OPERATOR as LOSSES

LIMITS = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def relative_error(
    fused: Callable[..., Tensor], eager: Callable[..., Tensor], inputs: list[Tensor]
) -> float:
    """The worst over the output and every gradient."""

    def results(function: Callable[..., Tensor], tensors: list[Tensor]) -> list[Tensor]:
        leaves = [x.requires_grad_() for x in tensors if x.is_floating_point()]
        output = function(*tensors)
        grads = torch.autograd.grad(output.sum(), leaves) if output.requires_grad else ()
        return [x.detach().cpu().double() for x in (output, *grads)]

    exact = results(eager, [x.cpu().double() if x.is_floating_point() else x.cpu() for x in inputs])
    pairs = zip(results(fused, inputs), exact, strict=False)
    return torch.stack([(ours - truth).norm() / truth.norm() for ours, truth in pairs]).max().item()


def _best_scores(rank: Callable[..., tuple[Tensor, Tensor]], *inputs: Tensor) -> Tensor:
    return rank(*inputs, 5)[0]


def worst_error(backend: str, device: torch.device, dtype: torch.dtype) -> float:
    """Over every operator that the back end has."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int, std: float = 1) -> Tensor:
        return (std * torch.randn(shape, generator=generator)).to(device, dtype)

    features, center, classes = draw(33, 4, 96), draw(96, std=0.3), draw(150, 96)
    cases = {"subspace_fuse": [features, draw(96, 96, std=0.1), draw(4, 24)]}
    if backend in ("auto", *LOSSES.backends):
        cases["mlff_loss"] = [features, center, classes, torch.arange(33, device=device)]
        cases["center_weights"] = [features, center]
        cases["top_classes"] = [draw(33, 96), classes]
    errors = []
    for name, inputs in cases.items():
        functions = [partial(getattr(mk, name), backend=backend), getattr(mk.reference, name)]
        if name == "top_classes":
            functions = [partial(_best_scores, function) for function in functions]
        errors.append(relative_error(functions[0], functions[1], inputs))
    return torch.tensor(errors).max().item()


def check(backend: str, device: torch.device, dtype: torch.dtype) -> bool:
    print(f"{device!s:8}{backend:11}{dtype!s:16}", end="", flush=True)
    try:
        error = worst_error(backend, device, dtype)
    except Exception as failure:  # the other back ends are still worth checking
        print(f"FAILED: {type(failure).__name__}: {failure}")
        return False
    print(f"error {error:.1e}  {'ok' if error < LIMITS[dtype] else 'MISMATCH'}")
    return error < LIMITS[dtype]


def show_choices(device: torch.device) -> None:
    print(f"\nRoutes chosen for {choice_cache.setting(device)}")
    print(f"They are kept in {choice_cache.folder()}; delete that to choose again.")
    for key, choice in choice_cache.stored_choices(device):
        print(
            f"\n{key['operator']}: {key['problem'].replace('torch.', '')} {key['modes']}".rstrip()
        )
        for route, seconds, failure in choice.outcomes:
            verdict = failure or (
                f"right, {seconds * 1e6:,.0f} µs" if seconds else "right, not timed"
            )
            print(f"  {'chosen' if route == choice.route else '':8}{route!s:18}{verdict}")


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser("python -m mlff_kernels", description=__doc__)
    parser.add_argument("--choices", action="store_true", help="skip the checks")
    checks = not parser.parse_args(arguments).choices
    if native.cpu:
        print(f"PyTorch {torch.__version__}; CPU kernels built for {native.cpu.instruction_set()}")
    else:
        print(f"PyTorch {torch.__version__}; no cpu back end: {backends.NOT_BUILT}")
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    results = [
        check(backend, device, dtype)
        for device in (torch.device("cpu"), *gpus)
        for dtype in LIMITS
        if checks
        for backend in (*mk.available_backends(device, dtype), *["auto"] * (device in gpus))
    ]
    for device in {choice_cache.setting(gpu): gpu for gpu in gpus}.values():
        show_choices(device)
    if not gpus:
        first = mk.available_backends()[0]
        print(f'There is no GPU, so "auto" is the {first} back end, and has nothing to choose.')
    return 0 if all(results) else 1


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))

"""The GPU state that a launch has to follow: device, stream and float32 precision."""

from contextlib import AbstractContextManager, nullcontext

import torch

_NOTHING = nullcontext()


def on_device(index: int) -> AbstractContextManager[object]:
    """Makes a GPU current. Index -1 is the CPU, where Triton's interpreter runs."""
    return (
        _NOTHING if index < 0 or index == torch._C._cuda_getDevice() else torch.cuda.device(index)
    )


def current_stream(index: int) -> int:
    # torch.cuda.current_stream builds an object first, which takes several microseconds.
    return torch._C._cuda_getCurrentRawStream(index)


def allows_tf32(dtype: torch.dtype) -> bool:
    """Whether PyTorch's matmul setting lets products in this dtype round to TF32."""
    return dtype is torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"

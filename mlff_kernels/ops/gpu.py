"""The GPU state that a launch has to follow: its device, and float32's precision."""

from contextlib import AbstractContextManager, nullcontext

import torch

_NOTHING = nullcontext()


def on_device(index: int) -> AbstractContextManager[object]:
    """Makes a GPU current. Index -1 is the CPU, where Triton's interpreter runs."""
    return (
        _NOTHING if index < 0 or index == torch.cuda.current_device() else torch.cuda.device(index)
    )


def allows_tf32(dtype: torch.dtype) -> bool:
    """Whether PyTorch's matmul setting lets products in this dtype round to TF32."""
    return dtype is torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"


def is_capturing(device: torch.device) -> bool:
    """Whether launches are being recorded into a CUDA graph."""
    if device.type != "cuda":
        return False
    with on_device(device.index):
        return torch.cuda.is_current_stream_capturing()

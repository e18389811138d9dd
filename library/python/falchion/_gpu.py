"""PyTorch's current GPU, stream and precision settings."""

from collections.abc import Callable
from typing import overload

import torch
from torch import Tensor

DEVICE_TYPE = "cuda"

# What the code that Inductor writes uses, since the public forms cost microseconds. A PyTorch without CUDA lacks the
# first two, and has no tensor that leads to them.
current_device: Callable[[], int] = vars(torch._C).get("_cuda_getDevice", lambda: -1)
current_stream: Callable[[int], int] = vars(torch._C).get("_cuda_getCurrentRawStream", lambda device: 0)
# Of a shape, strides and a type, on the current GPU.
allocate: Callable[..., Tensor] = vars(torch._C._dynamo.guards)["_empty_strided_cuda"]


def matmul_allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def conv_allows_tf32() -> bool:
    return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")  # type: ignore[attr-defined]


def is_autocasting() -> bool:
    return torch.is_autocast_enabled(DEVICE_TYPE)


@overload
def autocast(tensor: Tensor) -> Tensor: ...
@overload
def autocast(tensor: None) -> None: ...
def autocast(tensor: Tensor | None) -> Tensor | None:
    """What autocast makes of an operand of PyTorch's own products."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return tensor.to(torch.get_autocast_dtype(DEVICE_TYPE))

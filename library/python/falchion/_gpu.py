"""PyTorch's current GPU, stream and precision settings, and the one precision that it lacks."""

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


_allows_bf16x6 = False


def allow_bf16x6(is_allowed: bool) -> bool:
    """Has later float32 products run on tensor cores with no loss, where that is faster. Returns the earlier setting.

    It holds for every thread. Where PyTorch allows TF32, that comes first.
    """
    global _allows_bf16x6
    if not isinstance(is_allowed, bool):
        raise TypeError(f"argument `is_allowed`: it is of type {type(is_allowed).__name__}, but it must be a bool")
    earlier, _allows_bf16x6 = _allows_bf16x6, is_allowed
    return earlier


def matmul_precision() -> str:
    """That of a product of float32."""
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "bf16x6" if _allows_bf16x6 else "full"


def conv_precision() -> str:
    return "tf32" if torch.backends.cudnn.conv.fp32_precision == "tf32" else "full"  # type: ignore[attr-defined]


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

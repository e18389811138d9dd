"""Checks that name the argument. None reads a tensor's elements, so they all work while tracing."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from falchion import _gpu

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)
COMPLEX = (torch.complex64, torch.complex128)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"argument `{name}`: it is of type {type(value).__name__}, but it must be a torch.Tensor")


def check_optional(name: str, value: object) -> None:
    if value is not None:
        check_tensor(name, value)


def check_number(name: str, value: object) -> None:
    if not isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        raise TypeError(f"argument `{name}`: it is of type {type(value).__name__}, but it must be a number")


def beta_for(c: Tensor | None, beta: complex | None) -> complex:
    """The factor of `c`. Unless it is given, `c` counts once."""
    if beta is None:
        return 0.0 if c is None else 1.0
    if c is None and beta != 0:
        raise ValueError(f"argument `beta`: it is {beta}, but there is no `c` to scale; give `c`, or leave `beta` out")
    return beta


def check_on_gpu(name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    if tensor.device.type != _gpu.DEVICE_TYPE:
        raise ValueError(f"argument `{name}`: it is on {tensor.device}, but falchion needs an NVIDIA GPU; call .cuda()")
    if tensor.device != first.device:
        raise ValueError(f"argument `{name}`: it is on {tensor.device}, but `{first_name}` is on {first.device}")


def check_strided(name: str, tensor: Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"argument `{name}`: it is sparse or nested, but it must be an ordinary dense tensor")


def check_dtype(name: str, dtype: object, allowed: Sequence[torch.dtype]) -> None:
    if dtype not in allowed:
        raise TypeError(f"argument `{name}`: it is {dtype}, but it must be {' or '.join(map(str, allowed))}")


def check_same_dtype(name: str, tensor: Tensor | None, dtype: torch.dtype, source: str) -> None:
    if tensor is not None and tensor.dtype != dtype:
        raise TypeError(f"argument `{name}`: it is {tensor.dtype}, but `{source}` is {dtype}; convert one with .to()")


def check_dimensions(name: str, tensor: Tensor, least: int, most: int | None = None) -> None:
    if tensor.dim() < least or (most is not None and tensor.dim() > most):
        wanted = f"at least {least}" if most is None else " or ".join(map(str, range(least, most + 1)))
        raise ValueError(f"argument `{name}`: it has {tensor.dim()} dimensions, but it must have {wanted}")


class Shaped(Protocol):
    """A tensor, or quantised weights."""

    @property
    def shape(self) -> Sequence[int]: ...


def check_shape(name: str, tensor: Shaped | None, *allowed: Sequence[int]) -> None:
    if tensor is not None and not any(tuple(tensor.shape) == tuple(shape) for shape in allowed):
        wanted = " or ".join(str(list(shape)) for shape in allowed)
        raise ValueError(f"argument `{name}`: its shape is {list(tensor.shape)}, but it must be {wanted}")


def check_depth(name: str, shape: Sequence[int], axis: int, depth: int, source: str) -> None:
    """Checks the side that a product sums along."""
    if shape[axis] != depth:
        wanted = f"dimension {axis} must be {depth} to match `{source}`"
        raise ValueError(f"argument `{name}`: its shape is {list(shape)}, but {wanted}")


def check_matrices(a: Tensor, b: Tensor) -> None:
    """Checks that `a @ b` is a product of two matrices."""
    check_dimensions("a", a, 2, 2)
    check_dimensions("b", b, 2, 2)
    check_depth("b", b.shape, -2, a.shape[-1], "a")


def check_expands(name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    if tensor is None:
        return
    sides = zip(tensor.shape[::-1], shape[::-1], strict=False)
    if tensor.dim() > len(shape) or any(own != 1 and own != wanted for own, wanted in sides):
        raise ValueError(f"argument `{name}`: its shape {list(tensor.shape)} does not broadcast to {list(shape)}")


def common_batch(a: Tensor, b: Tensor) -> tuple[int, ...]:
    """What the dimensions before the last two broadcast to."""
    try:
        return tuple(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    except RuntimeError:
        own, other = list(b.shape[:-2]), list(a.shape[:-2])
        raise ValueError(f"argument `b`: its batch {own} does not broadcast with that of `a`, {other}") from None

"""Inputs with awkward strides, and comparisons with PyTorch in float64."""

import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
Function = Callable[..., Tensor]


def integers(*shape: int, dtype: torch.dtype, device: str) -> Tensor:
    """So small that short sums of their products are exact in every type."""
    return torch.randint(-2, 3, shape, device=device).to(dtype)


def strided(rng: random.Random, shape: Sequence[int], dtype: torch.dtype, device: str) -> Tensor:
    """Normal values, whose dimensions may be permuted, padded, stepped or repeated, at any offset, among NaNs."""
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        rng.shuffle(order)
    elif rng.random() < 0.4:
        order[-2:] = order[-2:][::-1]
    strides, span = [0] * len(shape), rng.choice([1] * 9 + [2])
    for axis in reversed(order):
        strides[axis] = span
        span = span * max(shape[axis], 1) + rng.choice([0, 0, 0, 0, 1, 8])
    offset = rng.choice([0, 0, 0, 1, 8])
    tensor = torch.full((offset + span,), torch.nan, dtype=dtype, device=device).as_strided(shape, strides, offset)
    tensor.copy_(torch.randn(shape, device=device))
    if tensor.numel() > 1 and rng.random() < 0.1:
        return tensor.narrow(rng.randrange(len(shape)), 0, 1).expand(shape)
    return tensor


def with_gradients(function: Function, inputs: Sequence[Tensor], grad: Tensor) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    return [result.detach(), *torch.autograd.grad(result, leaves, grad)]


def assert_agrees(ours: Function, theirs: Function, inputs: Sequence[Tensor], grad: Tensor | None = None) -> None:
    """Compares a sum of products, and its gradients, with PyTorch's in float64.

    An element may be off by its own rounding, by a few of the root of its terms' squares where PyTorch adds up rounded
    parts, and by 256 of the accumulator's for the sum of its terms' magnitudes.
    """
    dtype, wide = inputs[0].dtype, [tensor.detach().double() for tensor in inputs]
    if grad is None:
        grad = torch.randn_like(theirs(*wide)).to(dtype)
    exact = with_gradients(theirs, wide, grad.double())
    squares = with_gradients(theirs, [tensor.square() for tensor in wide], grad.double().square())
    magnitudes = with_gradients(theirs, [tensor.abs() for tensor in wide], grad.double().abs())
    found = with_gradients(ours, inputs, grad)
    # The second call follows what the first left behind.
    with torch.no_grad():
        assert torch.equal(ours(*inputs), found[0])

    limits, accumulator = torch.finfo(dtype), torch.finfo(torch.promote_types(dtype, torch.float32))
    for position, (own, wanted, square, magnitude) in enumerate(zip(found, exact, squares, magnitudes, strict=True)):
        what = f"gradient {position - 1}" if position else "the result"
        what += f" in {dtype} for {[(tuple(it.shape), it.stride(), it.storage_offset()) for it in inputs]}"
        assert (own.shape, own.dtype) == (wanted.shape, dtype), what
        allowed = limits.eps * (wanted.abs() + 3 * (square.abs().sqrt() + limits.tiny))
        allowed += 256 * accumulator.eps * magnitude.abs()
        is_right = (own.double() - wanted).abs() <= allowed
        assert is_right.all(), f"{int((~is_right).sum())} of {is_right.numel()} are wrong: {what}"


def assert_exact(found: Tensor, wanted: Tensor, dtype: torch.dtype) -> None:
    """`wanted` is the float64 result, which is rounded once."""
    assert found.dtype == dtype
    torch.testing.assert_close(found.double(), wanted.to(dtype).double(), rtol=0, atol=0)

"""`torch.matmul`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from falchion import _gpu
from falchion._checks import (
    COMPLEX,
    FLOATS,
    check_depth,
    check_dimensions,
    check_dtype,
    check_same_dtype,
    check_shape,
    check_tensor,
    common_batch,
)
from falchion._description import Call, as_rows, batched, operand
from falchion._operator import Context, Gradient, Operator, save_factors


def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`a @ b`, with the broadcasting of `torch.matmul`, in float16, bfloat16, float32, float64 or a complex type."""
    check_tensor("a", a)
    check_tensor("b", b)
    if out is not None:
        return MATMUL.into(out, a, b)
    if _gpu.is_autocasting():
        a, b = _gpu.autocast(a), _gpu.autocast(b)
    return MATMUL(a, b)


def allocate(a: Tensor, b: Tensor) -> Tensor:
    check_dtype("a", a.dtype, (*FLOATS, *COMPLEX))
    check_same_dtype("b", b, a.dtype, "a")
    check_dimensions("a", a, 1)
    check_dimensions("b", b, 1)
    check_depth("b", b.shape, -min(b.dim(), 2), a.shape[-1], "a")
    columns = b.shape[-1:] if b.dim() > 1 else ()
    return a.new_empty((*common_batch(a, b), *a.shape[-2:-1], *columns))


def lower(result: Tensor, a: Tensor, b: Tensor) -> Call:
    if b.dim() == 1:
        b, result = b.unsqueeze(1), result.unsqueeze(-1)
    if b.dim() == 2:
        return Call({"a": operand(as_rows(a)), "b": operand(b), "d": operand(as_rows(result))})
    if a.dim() == 1:
        a, result = a.unsqueeze(0), result.unsqueeze(-2)
    batch = result.shape[:-2]
    return Call({"a": batched(a, batch), "b": batched(b, batch), "d": batched(result, batch)})


def save(ctx: Context, inputs: Sequence[Tensor], output: Tensor) -> None:
    save_factors(ctx, inputs, output)
    ctx.dimensions = [it.dim() for it in inputs]
    ctx.are_column_major = [it.dim() > 1 and bool(it.stride(-1) != 1) and bool(it.stride(-2) == 1) for it in inputs]


def conjugates(ctx: Context) -> list[Any]:
    """Of the factors that were saved. A real tensor is its own."""
    return [it if it is None else it.conj() for it in ctx.saved_tensors]


def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b = conjugates(ctx)
    a_is_vector, b_is_vector = (dimensions == 1 for dimensions in ctx.dimensions)
    grad = grad.unsqueeze(-1) if b_is_vector else grad
    grad = grad.unsqueeze(-2) if a_is_vector else grad

    def product(left: Tensor, right: Tensor, position: int) -> Tensor:
        """`left.mT @ right`. An input that served the whole batch gets one long sum, which is rounded once."""
        multiply = OUTER_SUM if ctx.dimensions[position] <= 2 else lambda left, right: MATMUL(left.mT, right)
        return multiply(right, left).mT if ctx.are_column_major[position] else multiply(left, right)

    grad_a = grad_b = None
    if ctx.needs_input_grad[0]:
        grad_a = product(grad.mT, b.unsqueeze(0) if b_is_vector else b.mT, 0)
        grad_a = grad_a.squeeze(0) if a_is_vector else grad_a
    if ctx.needs_input_grad[1]:
        grad_b = product(a.unsqueeze(0) if a_is_vector else a, grad, 1)
        grad_b = grad_b.squeeze(1) if b_is_vector else grad_b
    return grad_a, grad_b


def allocate_outer_sum(a: Tensor, b: Tensor) -> Tensor:
    check_same_dtype("b", b, a.dtype, "a")
    check_shape("b", b, (*a.shape[:-1], b.shape[-1]))
    return a.new_empty((a.shape[-1], b.shape[-1]))


def lower_outer_sum(result: Tensor, a: Tensor, b: Tensor) -> Call:
    return Call({"a": operand(as_rows(a).mT), "b": operand(as_rows(b)), "d": operand(result)})


def outer_sum_backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), needs = conjugates(ctx), ctx.needs_input_grad
    return MATMUL(b, grad.mT) if needs[0] else None, MATMUL(a, grad) if needs[1] else None


MATMUL = Operator("matmul(Tensor a, Tensor b) -> Tensor", allocate, lower, gradient=Gradient(save, backward))
# The sum of the outer products of two tensors' innermost vectors, which is a weight's gradient. As one operator it
# costs no views, and DTensor can divide any of the dimensions that it sums over.
OUTER_SUM = Operator(
    "outer_sum(Tensor a, Tensor b) -> Tensor",
    allocate_outer_sum,
    lower_outer_sum,
    gradient=Gradient(save_factors, outer_sum_backward),
)

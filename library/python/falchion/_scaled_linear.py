"""A linear layer in block-scaled fp8."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from falchion import _activation
from falchion._block_scaled import E4M3, BlockScaled, activations, computed_type, new_result, result_operands
from falchion._checks import (
    check_depth,
    check_dimensions,
    check_expands,
    check_optional,
    check_same_dtype,
    check_shape,
)
from falchion._description import Call, Options, as_rows, operand, per_column
from falchion._matmul import MATMUL
from falchion._operator import Context, Gradient, Operator, needs_gradient
from falchion._weights import dense_b


def scaled_linear(
    x: Tensor | BlockScaled,
    weight: BlockScaled,
    bias: Tensor | None = None,
    *,
    up: BlockScaled | None = None,
    activation: _activation.Name | None = None,
    gate: _activation.Pairs | None = None,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:  # noqa: ANN401 - `out_dtype` decides
    """`activation(x @ weight.T + bias) + residual`. An `x` of float16 or bfloat16 is quantised first.

    The result has that type, or bfloat16. With `out_dtype=torch.float8_e4m3fn` it is a `BlockScaled`, for the next
    layer. With `gate`, the activation of one output multiplies another: `"halves"` or `"adjacent"` rows make the pairs.
    `up` has the second half of the rows, if they lie apart.
    """
    for name, it in [("weight", weight), *([] if up is None else [("up", up)])]:
        if not isinstance(it, BlockScaled) or it.dim() != 2:
            raise TypeError(f"argument `{name}`: it must be a falchion.BlockScaled of one matrix")
    check_optional("bias", bias)
    check_optional("residual", residual)
    code = _activation.gating(activation, gate).code
    if up is not None and gate != "halves":
        raise ValueError('argument `up`: it is the second half of a gate\'s rows; give gate="halves"')
    source = x if isinstance(x, Tensor) and needs_gradient(x) else None
    rows, dtype = activations("x", x if source is None else source.detach(), out_dtype)
    second = (None, None) if up is None else (up.codes, up.scales)
    args = rows.codes, rows.scales, weight.codes, weight.scales, *second, bias, residual, source, code, gate, dtype
    return BlockScaled(*QUANTIZING_LINEAR(*args)) if dtype == E4M3 else SCALED_LINEAR(*args)


class Arguments(NamedTuple):
    """The operators'."""

    x: Tensor
    x_scales: Tensor
    weight: Tensor
    scales: Tensor
    up: Tensor | None
    up_scales: Tensor | None
    bias: Tensor | None
    residual: Tensor | None
    # What `x` was rounded from, which gets its gradient.
    source: Tensor | None
    activation: int
    gate: str | None
    out_dtype: torch.dtype


def allocate(*args: Any) -> Tensor | tuple[Tensor, Tensor]:  # noqa: ANN401
    it = Arguments(*args)
    check_dimensions("x", it.x, 1)
    check_depth("weight", it.weight.shape, -1, it.x.shape[-1], "x")
    check_shape("up", it.up, it.weight.shape)
    n = it.weight.shape[0] * (1 if it.up is None else 2)
    shape = (*it.x.shape[:-1], _activation.gated_width("weight", n, it.gate))
    for name, tensor, whole in (("bias", it.bias, (n,)), ("residual", it.residual, shape)):
        check_same_dtype(name, tensor, computed_type(it.out_dtype), "the result")
        check_expands(name, tensor, whole)
    return new_result(it.x, shape, it.out_dtype)


def lower(result: Tensor | tuple[Tensor, Tensor], *args: Any) -> Call:  # noqa: ANN401
    it, d = Arguments(*args), result if isinstance(result, Tensor) else result[0]
    operands = {
        "a": operand(as_rows(it.x)),
        "blocks:a": operand(as_rows(it.x_scales)),
        **dense_b("b", it.weight, it.scales),
        **dense_b("up", it.up, it.up_scales),
        "bias": per_column(it.bias),
        "c": None if it.residual is None else operand(as_rows(it.residual.expand_as(d))),
        **result_operands(result),
    }
    fused = _activation.coded(it.activation).fused
    return Call(operands, options=Options(activation=fused, gate=it.gate, is_residual=it.residual is not None))


def save(ctx: Context, inputs: Sequence[Any], output: Tensor) -> None:
    it = Arguments(*inputs)
    ctx.save_for_backward(it.weight, it.scales)
    ctx.activation, ctx.dtype = it.activation, None if it.source is None else it.source.dtype


def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The rounding of `x` passes the gradient on. The dense weights exist only while they are multiplied."""
    needs = Arguments(*ctx.needs_input_grad)
    if ctx.activation or any(ctx.needs_input_grad[:6]):
        raise NotImplementedError(
            "fp8 and fused activations have no gradient; detach the weights, and call linear or gated_linear"
        )
    of_x = MATMUL(grad.to(ctx.dtype), BlockScaled(*ctx.saved_tensors).dequantize(ctx.dtype)) if needs.source else None
    return *[None] * 6, grad if needs.bias else None, grad if needs.residual else None, of_x, None, None, None


SIGNATURE = (
    "(Tensor x, Tensor x_scales, Tensor weight, Tensor scales, Tensor? up, Tensor? up_scales, Tensor? bias,"
    " Tensor? residual, Tensor? source, int activation, str? gate, ScalarType out_dtype)"
)
SCALED_LINEAR = Operator(f"scaled_linear{SIGNATURE} -> Tensor", allocate, lower, gradient=Gradient(save, backward))
QUANTIZING_LINEAR = Operator(f"quantizing_linear{SIGNATURE} -> (Tensor, Tensor)", allocate, lower)

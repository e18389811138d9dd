"""`torch.nn.functional.linear`, with what follows it in a layer."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from falchion import _activation, _gpu
from falchion._block_scaled import BlockScaled
from falchion._checks import (
    FLOATS,
    HALVES,
    check_depth,
    check_dimensions,
    check_dtype,
    check_expands,
    check_on_gpu,
    check_optional,
    check_same_dtype,
    check_tensor,
)
from falchion._description import Call, Form, Operand, Options, as_rows, operand, per_column
from falchion._matmul import MATMUL, OUTER_SUM
from falchion._operator import Context, Gradient, Operator, deliver, needs_gradient, save_factors
from falchion._packed import PackedWeight, as_b, describe
from falchion._scaled_linear import scaled_linear
from falchion._weights import Weight, autocast, tensor_in


def linear(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    *,
    activation: _activation.Name | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(x @ weight.T + bias) + residual`, in float16, bfloat16, float32 or float64.

    It is one kernel, unless a gradient needs the activation's argument. `out` may be `residual` itself.
    A `PackedWeight` or a `BlockScaled` takes float16 or bfloat16, and gets no gradient.
    """
    check_tensor("x", x)
    if isinstance(weight, (PackedWeight, BlockScaled)):
        check_dimensions("x", x, 1)
        if weight.dim() != 2:
            raise ValueError("argument `weight`: it has a matrix for each expert; multiply it with grouped_mm")
        check_depth("weight", weight.shape, -1, x.shape[-1], "x")
    else:
        check_tensor("weight", weight)
    if bias is not None:
        check_tensor("bias", bias)
    if residual is not None:
        check_tensor("residual", residual)
    if out is None and _gpu.is_autocasting():
        x, bias = _gpu.autocast(x), _gpu.autocast(bias)
        weight = autocast(weight)
        # A residual stream keeps its precision, as it would beside PyTorch's layer.
        if residual is not None and residual.dtype != x.dtype:
            return add("residual", linear(x, weight, bias, activation=activation), residual)

    code, is_fused = 0, weight.dim() == 2 and (bias is None or bias.dim() <= 1)
    if activation is not None:
        code = _activation.named(activation).code
        is_fused = is_fused and not needs_gradient(x, tensor_in(weight), bias)
    if not is_fused:
        check_optional("out", out)
        result = in_steps(x, weight, bias, activation, residual)
        return result if out is None else deliver(result, out)
    return product(x, weight, code, bias, residual, out)


def product(
    x: Tensor,
    weight: Weight,
    code: int,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None = None,
) -> Tensor:
    args: tuple[object, ...]
    if isinstance(weight, BlockScaled):
        result: Tensor = scaled_linear(x, weight, bias, activation=_activation.coded(code).name, residual=residual)
        return result if out is None else deliver(result, out)
    if isinstance(weight, PackedWeight):
        operator = PACKED_LINEAR
        args = x, weight.data, code, bias, residual, weight.packing, weight.shape[0], weight.is_reordered
    else:
        operator, args = LINEAR, (x, weight, code, bias, residual)
    return operator(*args) if out is None else operator.into(out, *args, accumulated=residual)


def in_steps(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None,
    activation: _activation.Name | None,
    residual: Tensor | None,
) -> Tensor:
    """The same, with PyTorch doing what the epilogue cannot."""
    if isinstance(weight, Tensor):
        check_dimensions("weight", weight, 1, 2)
    check_same_dtype("bias", bias, x.dtype, "x")
    check_same_dtype("residual", residual, x.dtype, "x")
    if isinstance(weight, Tensor) and weight.dim() == 1:
        result = add("bias", LINEAR(x, weight.unsqueeze(0), 0, None, None).squeeze(-1), bias)
    elif bias is not None and bias.dim() > 1:
        check_expands("bias", bias, (*x.shape[:-1], weight.shape[0]))
        result = product(x, weight, 0, None, bias)
    else:
        result = product(x, weight, 0, bias, None)
    return add("residual", _activation.named(activation).apply(result), residual)


def add(name: str, result: Tensor, term: Tensor | None) -> Tensor:
    if term is None:
        return result
    if term.device != result.device:
        check_on_gpu(name, term, "x", result)
    check_expands(name, term, result.shape)
    return result + term


def allocate(x: Tensor, weight: Tensor, activation: int, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    check_dtype("x", x.dtype, FLOATS)
    check_same_dtype("weight", weight, x.dtype, "x")
    check_dimensions("x", x, 1)
    check_dimensions("weight", weight, 2, 2)
    check_depth("weight", weight.shape, -1, x.shape[-1], "x")
    return new_result(x, weight.shape[0], bias, residual)


def new_result(x: Tensor, outputs: int, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    shape = (*x.shape[:-1], outputs)
    for name, tensor, whole in (("bias", bias, shape[-1:]), ("residual", residual, shape)):
        check_same_dtype(name, tensor, x.dtype, "x")
        check_expands(name, tensor, whole)
    return x.new_empty(shape)


def lower(
    result: Tensor, x: Tensor, weight: Tensor, activation: int, bias: Tensor | None, residual: Tensor | None
) -> Call:
    return call(result, x, operand(weight.mT), activation, bias, residual)


def call(
    result: Tensor, x: Tensor, b: Operand | None, activation: int, bias: Tensor | None, residual: Tensor | None
) -> Call:
    operands = {
        "a": operand(as_rows(x)),
        "b": b,
        "bias": per_column(bias),
        "c": None if residual is None else operand(as_rows(residual.expand_as(result))),
        "d": operand(as_rows(result)),
    }
    options = Options(activation=_activation.coded(activation).fused, is_residual=residual is not None)
    return Call(operands, options=options)


def save(ctx: Context, inputs: Sequence[Any], output: Tensor) -> None:
    x, weight, activation, bias, _ = inputs
    # `linear` fuses no activation that it knows will be differentiated, but an exported graph may hold one.
    if activation and any(ctx.needs_input_grad[:4]):
        ctx.activation = activation
        ctx.save_for_backward(x, weight, bias)
    else:
        save_factors(ctx, inputs, output)


def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved, needs, grad_sum = ctx.saved_tensors, ctx.needs_input_grad, grad
    x, weight = saved[:2]
    if len(saved) > 2:
        grad_sum = _activation.coded(ctx.activation).derivative(grad, LINEAR(x, weight, 0, saved[2], None))
    return (
        MATMUL(grad_sum, weight) if needs[0] else None,
        OUTER_SUM(grad_sum, x) if needs[1] else None,
        None,
        grad_sum if needs[3] else None,
        grad if needs[4] else None,
    )


LINEAR = Operator(
    "linear(Tensor x, Tensor weight, int activation, Tensor? bias, Tensor? residual) -> Tensor",
    allocate,
    lower,
    gradient=Gradient(save, backward),
)


def allocate_packed(
    x: Tensor,
    data: Tensor,
    activation: int,
    bias: Tensor | None,
    residual: Tensor | None,
    packing: str,
    outputs: int,
    is_reordered: bool,
) -> Tensor:
    check_dtype("x", x.dtype, HALVES)
    check_dimensions("x", x, 1)
    return new_result(x, outputs, bias, residual)


def lower_packed(
    result: Tensor,
    x: Tensor,
    data: Tensor,
    activation: int,
    bias: Tensor | None,
    residual: Tensor | None,
    packing: str,
    outputs: int,
    is_reordered: bool,
) -> Call:
    described = describe(packing, (outputs, x.shape[-1]), is_reordered)
    return call(result, x, as_b(data, described), activation, bias, residual)._replace(form=Form("gemm", described))


def save_packed(ctx: Context, inputs: Sequence[Any], output: Tensor) -> None:
    x, data, ctx.activation, bias, _, weights, outputs, is_reordered = inputs
    ctx.facts = weights, (outputs, x.shape[-1]), is_reordered
    ctx.save_for_backward(data, *((x, bias) if ctx.activation else ()))


def backward_packed(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The dense weights exist only while they are multiplied."""
    (data, *others), needs, grad_sum = ctx.saved_tensors, ctx.needs_input_grad, grad
    weight = PackedWeight(data, *ctx.facts)
    if others:
        grad_sum = _activation.coded(ctx.activation).derivative(grad, product(others[0], weight, 0, others[1], None))
    grad_x = MATMUL(grad_sum, weight.dequantize(grad.dtype)) if needs[0] else None
    return grad_x, None, None, grad_sum if needs[3] else None, grad if needs[4] else None, None, None, None


PACKED_LINEAR = Operator(
    "packed_linear(Tensor x, Tensor weight, int activation, Tensor? bias, Tensor? residual,"
    " str packing, SymInt outputs, bool is_reordered) -> Tensor",
    allocate_packed,
    lower_packed,
    gradient=Gradient(save_packed, backward_packed),
)

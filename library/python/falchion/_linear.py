"""`torch.nn.functional.linear`, with what follows it in a layer."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from falchion import _activation, _gpu
from falchion._checks import (
    FLOATS,
    check_depth,
    check_dimensions,
    check_dtype,
    check_expands,
    check_on_gpu,
    check_optional,
    check_same_dtype,
    check_tensor,
)
from falchion._description import Call, Options, as_rows, operand, per_column
from falchion._matmul import MATMUL, OUTER_SUM
from falchion._operator import Context, Gradient, Operator, deliver, needs_gradient, save_factors


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: _activation.Name | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(x @ weight.T + bias) + residual`, in float16, bfloat16, float32 or float64.

    It is one kernel, unless a gradient needs the activation's argument, or the activation is the exact `"gelu"`.
    `out` may be `residual` itself.
    """
    check_tensor("x", x)
    check_tensor("weight", weight)
    if bias is not None:
        check_tensor("bias", bias)
    if residual is not None:
        check_tensor("residual", residual)
    if out is None and _gpu.is_autocasting():
        x, weight, bias = _gpu.autocast(x), _gpu.autocast(weight), _gpu.autocast(bias)
        # A residual stream keeps its precision, as it would beside PyTorch's layer.
        if residual is not None and residual.dtype != x.dtype:
            return add("residual", linear(x, weight, bias, activation=activation), residual)

    code, is_fused = 0, weight.dim() == 2 and (bias is None or bias.dim() <= 1)
    if activation is not None:
        function = _activation.named(activation)
        code = function.code
        is_fused = is_fused and function.fused is not None and not needs_gradient(x, weight, bias)
    if not is_fused:
        check_optional("out", out)
        result = in_steps(x, weight, bias, activation, residual)
        return result if out is None else deliver(result, out)
    if out is not None:
        return LINEAR.into(out, x, weight, code, bias, residual, accumulated=residual)
    return LINEAR(x, weight, code, bias, residual)


def in_steps(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: _activation.Name | None, residual: Tensor | None
) -> Tensor:
    """The same, with PyTorch doing what the epilogue cannot."""
    check_dimensions("weight", weight, 1, 2)
    check_same_dtype("bias", bias, x.dtype, "x")
    check_same_dtype("residual", residual, x.dtype, "x")
    if weight.dim() == 1:
        result = add("bias", LINEAR(x, weight.unsqueeze(0), 0, None, None).squeeze(-1), bias)
    elif bias is not None and bias.dim() > 1:
        check_expands("bias", bias, (*x.shape[:-1], weight.shape[0]))
        result = LINEAR(x, weight, 0, None, bias)
    else:
        result = LINEAR(x, weight, 0, bias, None)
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
    for name, tensor in (("weight", weight), ("bias", bias), ("residual", residual)):
        check_same_dtype(name, tensor, x.dtype, "x")
    check_dimensions("x", x, 1)
    check_dimensions("weight", weight, 2, 2)
    check_depth("weight", weight.shape, -1, x.shape[-1], "x")
    shape = (*x.shape[:-1], weight.shape[0])
    check_expands("bias", bias, shape[-1:])
    check_expands("residual", residual, shape)
    return x.new_empty(shape)


def lower(
    result: Tensor, x: Tensor, weight: Tensor, activation: int, bias: Tensor | None, residual: Tensor | None
) -> Call:
    operands = {
        "a": operand(as_rows(x)),
        "b": operand(weight.mT),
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

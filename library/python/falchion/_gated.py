"""A linear layer whose outputs gate each other, as in SwiGLU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from falchion import _activation, _gpu
from falchion._block_scaled import BlockScaled
from falchion._checks import (
    FLOATS,
    HALVES,
    check_depth,
    check_dimensions,
    check_dtype,
    check_optional,
    check_same_dtype,
    check_shape,
    check_tensor,
)
from falchion._description import Call, Form, Options, as_rows, operand, per_column
from falchion._linear import linear
from falchion._matmul import MATMUL, OUTER_SUM
from falchion._operator import Context, Gradient, Operator, needs_gradient
from falchion._packed import PackedWeight, as_b, describe
from falchion._scaled_linear import scaled_linear
from falchion._weights import Weight, check_weight, tensor_in


def gated_linear(
    x: Tensor,
    weight: Weight,
    up: Weight | None = None,
    bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    *,
    activation: _activation.Name = "silu",
    interleaved: bool = False,
) -> Tensor:
    """`activation(linear(x, weight, bias)) * linear(x, up, up_bias)`, as one kernel unless it needs a gradient.

    Without `up`, `weight` and `bias` have the gate's rows and then the others, which take turns if `interleaved`.
    """
    check_tensor("x", x)
    check_dimensions("x", x, 1)
    check_matrix("weight", weight, x)
    check_optional("bias", bias)
    check_optional("up_bias", up_bias)
    check_shape("bias", bias, weight.shape[:1])
    check_shape("up_bias", up_bias, weight.shape[:1])
    pairs: _activation.Pairs = "adjacent" if interleaved else "halves"
    function = _activation.gating(activation, pairs)
    if up is not None:
        check_matrix("up", up, x)
        check_depth("up", up.shape, 0, weight.shape[0], "weight")
        if interleaved:
            raise ValueError("argument `interleaved`: two matrices cannot be; leave it out, or `up`")
    elif up_bias is not None:
        raise ValueError("argument `up_bias`: it goes with `up`; one matrix has one bias for all its rows")
    elif weight.shape[0] % 2:
        raise ValueError(f"argument `weight`: it has {weight.shape[0]} rows, but without `up` they must make pairs")

    tensors = x, tensor_in(weight), None if up is None else tensor_in(up), bias, up_bias
    # DTensor has no rule for the operator.
    if needs_gradient(*tensors) or not are_alike(weight, up) or any(hasattr(it, "device_mesh") for it in tensors):
        gate = linear(x, weight, bias)
        gate, other = halves(gate, interleaved) if up is None else (gate, linear(x, up, up_bias))
        return function.apply(gate) * other
    bias = bias if up is None else joined(bias, up_bias)
    if isinstance(weight, BlockScaled) and (up is None or isinstance(up, BlockScaled)):
        if _gpu.is_autocasting():
            x, bias = _gpu.autocast(x), _gpu.autocast(bias)
        return scaled_linear(x, weight, bias, up=up, activation=activation, gate=pairs)  # type: ignore[no-any-return]
    args = [*tensors[:3], bias]
    if _gpu.is_autocasting():
        args = [_gpu.autocast(it) for it in args]
    packed = (weight.packing, weight.is_reordered) if isinstance(weight, PackedWeight) else (None, False)
    return GATED_LINEAR(*args, function.code, bool(interleaved), weight.shape[0], *packed)


def check_matrix(name: str, weight: Weight, x: Tensor) -> None:
    check_weight(name, weight)
    if weight.dim() != 2:
        raise ValueError(f"argument `{name}`: it has {weight.dim()} dimensions, but it must have 2")
    check_depth(name, weight.shape, -1, x.shape[-1], "x")


def joined(bias: Tensor | None, up_bias: Tensor | None) -> Tensor | None:
    some = up_bias if bias is None else bias
    return None if some is None else torch.cat([torch.zeros_like(some) if it is None else it for it in (bias, up_bias)])


def are_alike(weight: Weight, up: Weight | None) -> bool:
    """Whether one kernel can read both."""
    if isinstance(weight, PackedWeight) and isinstance(up, PackedWeight):
        return weight.packing == up.packing and not weight.is_reordered and not up.is_reordered
    if isinstance(weight, BlockScaled) and isinstance(up, BlockScaled):
        return weight.has_squares() == up.has_squares()
    return up is None or (isinstance(weight, Tensor) and isinstance(up, Tensor))


def halves(both: Tensor, interleaved: bool) -> Sequence[Tensor]:
    return both.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else both.tensor_split(2, -1)


def allocate(
    x: Tensor,
    weight: Tensor,
    up: Tensor | None,
    bias: Tensor | None,
    activation: int,
    interleaved: bool,
    rows: int,
    packing: str | None,
    is_reordered: bool,
) -> Tensor:
    check_dtype("x", x.dtype, FLOATS if packing is None else HALVES)
    for name, tensor in [("bias", bias), *([("weight", weight), ("up", up)] if packing is None else [])]:
        check_same_dtype(name, tensor, x.dtype, "x")
    return x.new_empty((*x.shape[:-1], rows // 2 if up is None else rows))


def lower(
    result: Tensor,
    x: Tensor,
    weight: Tensor,
    up: Tensor | None,
    bias: Tensor | None,
    activation: int,
    interleaved: bool,
    rows: int,
    packing: str | None,
    is_reordered: bool,
) -> Call:
    described = None if packing is None else describe(packing, (rows, x.shape[-1]), is_reordered)
    b, second = (None if it is None else as_b(it, described) if described else operand(it.mT) for it in (weight, up))
    operands = {"a": operand(as_rows(x)), "b": b, "up": second, "bias": per_column(bias), "d": operand(as_rows(result))}
    options = Options(activation=_activation.coded(activation).fused, gate="adjacent" if interleaved else "halves")
    return Call(operands, Form("gemm", described), options)


def save(ctx: Context, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.facts = inputs[4:]


def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Only an exported graph gets here, since `gated_linear` keeps what a gradient needs."""
    (x, *weights, bias), needs = ctx.saved_tensors, ctx.needs_input_grad
    activation, interleaved, rows, packing, is_reordered = ctx.facts
    weights = [it for it in weights if it is not None]
    if packing is not None:
        weights = [PackedWeight(it, packing, (rows, x.shape[-1]), is_reordered).dequantize(x.dtype) for it in weights]
    whole, function = torch.cat(weights), _activation.coded(activation)
    gate, other = halves(linear(x, whole, bias), interleaved)
    pair = function.derivative(grad * other, gate), grad * function.apply(gate)
    grad_sum = torch.stack(pair, -1 if interleaved else -2).flatten(-2)
    of_weights = [*OUTER_SUM(grad_sum, x).tensor_split(len(weights)), None] if any(needs[1:3]) else [None, None]
    return MATMUL(grad_sum, whole) if needs[0] else None, *of_weights[:2], grad_sum if needs[3] else None, *[None] * 5


GATED_LINEAR = Operator(
    "gated_linear(Tensor x, Tensor weight, Tensor? up, Tensor? bias, int activation, bool interleaved, SymInt rows,"
    " str? packing, bool is_reordered) -> Tensor",
    allocate,
    lower,
    gradient=Gradient(save, backward),
)

"""`torch.nn.functional.grouped_mm`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from falchion import _activation
from falchion._block_scaled import E4M3, BlockScaled, activations, computed_type, new_result, result_operands
from falchion._checks import (
    HALVES,
    check_depth,
    check_dimensions,
    check_dtype,
    check_optional,
    check_same_dtype,
    check_shape,
    check_tensor,
)
from falchion._description import Call, Form, Options, operand, per_column
from falchion._matmul import MATMUL
from falchion._operator import Context, Gradient, Operator
from falchion._weights import Weight, check_weight, expert_parts, transposed


def grouped_mm(
    mat_a: Tensor | BlockScaled,
    mat_b: Weight,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    indices: Tensor | None = None,
    activation: _activation.Name | None = None,
    gate: _activation.Pairs | None = None,
) -> Any:  # noqa: ANN401 - `out_dtype` decides
    """A product for each group, in float16 or bfloat16. The GPU reads `offs`, the groups' ends, when the call runs.

    `[m, k]` by `[groups, k, n]` divides the rows, `[groups, m, k]` by `[k, n]` the columns, and `[m, k]` by `[k, n]`
    the sum. Rows or columns past the last group are zeros. Two batches need no `offs`.

    Groups of rows take a bias of `[n]` or `[groups, n]`, an activation, a `gate` as in `scaled_linear`, and `indices`
    of the rows of `mat_a` to multiply. A `PackedWeight` or a `BlockScaled` of `[groups, n, k]` is transposed.
    """
    check_weight("mat_b", mat_b)
    check_optional("bias", bias)
    check_optional("indices", indices)
    extras = offs, indices, bias, _activation.gating(activation, gate).code, gate
    if isinstance(mat_b, BlockScaled):
        rows, dtype = activations("mat_a", mat_a, out_dtype)
        return by_rows(rows.codes, rows.scales, mat_b, extras, dtype)
    if not isinstance(mat_a, Tensor):
        raise TypeError(
            f"argument `mat_a`: it is of type {type(mat_a).__name__}, but this `mat_b` needs a torch.Tensor"
        )
    check_dimensions("mat_a", mat_a, 2, 3)
    check_dtype("mat_a", mat_a.dtype, HALVES)
    check_dtype("out_dtype", out_dtype or mat_a.dtype, [mat_a.dtype])
    if not isinstance(mat_b, Tensor):
        return by_rows(mat_a, None, mat_b, extras, mat_a.dtype)
    check_dimensions("mat_b", mat_b, 2, 3)
    check_same_dtype("mat_b", mat_b, mat_a.dtype, "mat_a")
    check_depth("mat_b", mat_b.shape, -2, mat_a.shape[-1], "mat_a")
    if (mat_a.dim(), mat_b.dim()) == (2, 3):
        return by_rows(mat_a, None, mat_b.mT, extras, mat_a.dtype)
    for name, extra in (("bias", bias), ("indices", indices), ("activation", activation)):
        if extra is not None:
            raise ValueError(f"argument `{name}`: only groups of rows take it; leave it out")
    if mat_b.dim() == 3:
        if offs is not None:
            raise ValueError("argument `offs`: two batches have nothing to divide; leave it out")
        check_depth("mat_b", mat_b.shape, 0, mat_a.shape[0], "mat_a")
        return MATMUL(mat_a, mat_b)
    check_tensor("offs", offs)
    return by_rows(mat_b.mT, None, mat_a, extras, mat_a.dtype).mT if mat_a.dim() == 3 else ALONG_K(mat_a, mat_b, offs)


def by_rows(a: Tensor, scales: Tensor | None, weight: Weight, extras: Sequence[Any], dtype: torch.dtype) -> Any:  # noqa: ANN401
    data, weight_scales, packing = expert_parts("mat_b", weight)
    check_dimensions("mat_a", a, 2, 2)
    check_depth("mat_b", weight.shape, -1, a.shape[-1], "mat_a")
    check_tensor("offs", extras[0])
    args = a, scales, data, weight_scales, *extras, packing, tuple(weight.shape), dtype
    return BlockScaled(*QUANTIZING_GROUPED_MM(*args)) if dtype == E4M3 else GROUPED_MM(*args)


class Arguments(NamedTuple):
    """Those of the operators whose groups are rows."""

    mat_a: Tensor
    a_scales: Tensor | None
    # The parts of a weight of `shape`.
    mat_b: Tensor
    b_scales: Tensor | None
    offs: Tensor
    indices: Tensor | None
    bias: Tensor | None
    activation: int
    gate: str | None
    packing: str | None
    shape: Sequence[int]
    out_dtype: torch.dtype


def allocate(*args: Any) -> Tensor | tuple[Tensor, Tensor]:  # noqa: ANN401
    it = Arguments(*args)
    groups, n, _ = it.shape
    check_dtype("offs", it.offs.dtype, [torch.int32])
    check_shape("offs", it.offs, (groups,))
    check_same_dtype("bias", it.bias, computed_type(it.out_dtype), "the result")
    check_shape("bias", it.bias, (n,), (groups, n), (groups, 1, n))
    if it.indices is not None:
        check_dtype("indices", it.indices.dtype, [torch.int32])
        check_dimensions("indices", it.indices, 1, 1)
    shape = (it.mat_a if it.indices is None else it.indices).shape[0], _activation.gated_width("mat_b", n, it.gate)
    return new_result(it.mat_a, shape, it.out_dtype)


def lower(result: Tensor | tuple[Tensor, Tensor], *args: Any) -> Call:  # noqa: ANN401
    it = Arguments(*args)
    b, packing = transposed("b", it.mat_b, it.b_scales, it.packing, it.shape)
    operands = {
        "a": operand(it.mat_a),
        "blocks:a": None if it.a_scales is None else operand(it.a_scales),
        **b,
        "ends": per_column(it.offs),
        "indices": per_column(it.indices),
        "bias": None if it.bias is None else operand(it.bias.contiguous().view(-1, 1, it.shape[1])),
        **result_operands(result),
    }
    options = Options(activation=_activation.coded(it.activation).fused, gate=it.gate)
    return Call(operands, Form("grouped_gemm", packing), options)


def save(ctx: Context, inputs: Sequence[Any], output: Tensor) -> None:
    it = Arguments(*inputs)
    ctx.is_plain = it.a_scales is None and it.packing is None and it.indices is None and not it.activation
    ctx.bias_shape = None if it.bias is None else it.bias.shape
    ctx.save_for_backward(it.mat_a, it.mat_b, it.offs)


def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, weight, offs), needs = ctx.saved_tensors, Arguments(*ctx.needs_input_grad)
    if not ctx.is_plain:
        raise NotImplementedError("a grouped_mm that is quantised, gathered or activated has no gradient; moe has one")
    of_a = grouped_mm(grad, weight, offs=offs) if needs.mat_a else None
    of_bias = None
    if needs.bias:
        of_bias = ALONG_K(grad.new_ones(grad.shape[0], 8)[:, :1].mT, grad, offs)
        of_bias = of_bias.squeeze(1) if len(ctx.bias_shape) == 2 else of_bias
    return of_a, None, ALONG_K(grad.mT, a, offs) if needs.mat_b else None, None, None, None, of_bias, *[None] * 5


SIGNATURE = (
    "(Tensor mat_a, Tensor? a_scales, Tensor mat_b, Tensor? b_scales, Tensor offs, Tensor? indices, Tensor? bias,"
    " int activation, str? gate, str? packing, SymInt[] shape, ScalarType out_dtype)"
)
GROUPED_MM = Operator(
    f"grouped_mm{SIGNATURE} -> Tensor", allocate, lower, gradient=Gradient(save, backward), needs_zeros=True
)
QUANTIZING_GROUPED_MM = Operator(
    f"quantizing_grouped_mm{SIGNATURE} -> (Tensor, Tensor)", allocate, lower, needs_zeros=True
)


def allocate_along_k(mat_a: Tensor, mat_b: Tensor, offs: Tensor) -> Tensor:
    check_dtype("offs", offs.dtype, [torch.int32])
    check_dimensions("offs", offs, 1, 1)
    return mat_a.new_empty((offs.shape[0], mat_a.shape[0], mat_b.shape[1]))


def lower_along_k(result: Tensor, mat_a: Tensor, mat_b: Tensor, offs: Tensor) -> Call:
    operands = {"a": operand(mat_a), "b": operand(mat_b), "ends": per_column(offs), "d": operand(result)}
    return Call(operands, Form("grouped_k_gemm"))


ALONG_K = Operator("grouped_k_mm(Tensor mat_a, Tensor mat_b, Tensor offs) -> Tensor", allocate_along_k, lower_along_k)

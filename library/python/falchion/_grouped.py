"""`torch.nn.functional.grouped_mm`."""

from collections.abc import Sequence

import torch
from torch import Tensor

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
from falchion._description import Call, Form, Operand, Packing, operand, per_column
from falchion._matmul import MATMUL
from falchion._operator import Operator
from falchion._packed import PackedWeight, as_b, describe


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor | PackedWeight,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """A product for each group, in float16 or bfloat16. The GPU reads `offs`, the groups' ends, when the call runs.

    `[m, k]` by `[groups, k, n]` divides the rows, and takes a bias of `[n]` or `[groups, n]`. `[groups, m, k]` by
    `[k, n]` divides the columns. Those past the last group are not written. Two batches need no `offs`.
    A `PackedWeight` of `[groups, n, k]` stands for its transpose.
    """
    check_tensor("mat_a", mat_a)
    check_dimensions("mat_a", mat_a, 2, 3)
    check_optional("bias", bias)
    check_dtype("mat_a", mat_a.dtype, HALVES)
    if out_dtype is not None:
        check_dtype("out_dtype", out_dtype, [mat_a.dtype])
    if isinstance(mat_b, PackedWeight):
        check_dimensions("mat_a", mat_a, 2, 2)
        if mat_b.dim() != 3:
            raise ValueError("argument `mat_b`: it is one matrix; pack a tensor of [groups, n, k]")
        check_depth("mat_b", mat_b.shape, -1, mat_a.shape[-1], "mat_a")
        check_tensor("offs", offs)
        return PACKED_GROUPED_MM(mat_a, mat_b.data, offs, bias, mat_b.packing, mat_b.shape, mat_b.is_reordered)
    check_tensor("mat_b", mat_b)
    check_dimensions("mat_b", mat_b, 2, 3)
    check_same_dtype("mat_b", mat_b, mat_a.dtype, "mat_a")
    check_depth("mat_b", mat_b.shape, -2, mat_a.shape[-1], "mat_a")
    if mat_a.dim() == 2 and mat_b.dim() == 2:
        raise ValueError("argument `mat_b`: groups cannot divide the sum, so it or `mat_a` must have 3 dimensions")
    if mat_a.dim() == 3 and bias is not None:
        raise ValueError("argument `bias`: only groups of rows take one; add it to the result")
    if mat_a.dim() == 3 and mat_b.dim() == 3:
        if offs is not None:
            raise ValueError("argument `offs`: two batches have nothing to divide; leave it out")
        check_depth("mat_b", mat_b.shape, 0, mat_a.shape[0], "mat_a")
        return MATMUL(mat_a, mat_b)
    check_tensor("offs", offs)
    if mat_a.dim() == 3:
        return GROUPED_MM(mat_b.mT, mat_a.mT, offs, None).mT
    return GROUPED_MM(mat_a, mat_b, offs, bias)


def allocate(mat_a: Tensor, mat_b: Tensor, offs: Tensor, bias: Tensor | None) -> Tensor:
    return new_result(mat_a, mat_b.shape[0], mat_b.shape[2], offs, bias)


def new_result(mat_a: Tensor, groups: int, n: int, offs: Tensor, bias: Tensor | None) -> Tensor:
    check_dtype("offs", offs.dtype, [torch.int32])
    check_shape("offs", offs, (groups,))
    check_same_dtype("bias", bias, mat_a.dtype, "mat_a")
    check_shape("bias", bias, (n,), (groups, n), (groups, 1, n))
    return mat_a.new_empty((mat_a.shape[0], n))


def lower(result: Tensor, mat_a: Tensor, mat_b: Tensor, offs: Tensor, bias: Tensor | None) -> Call:
    return call(result, mat_a, operand(mat_b), offs, bias, None)


def call(
    result: Tensor, mat_a: Tensor, b: Operand | None, offs: Tensor, bias: Tensor | None, packing: Packing | None
) -> Call:
    operands = {
        "a": operand(mat_a),
        "b": b,
        "ends": per_column(offs),
        "bias": None if bias is None else operand(bias.contiguous().view(-1, 1, result.shape[1])),
        "d": operand(result),
    }
    return Call(operands, Form("grouped_gemm", packing))


GROUPED_MM = Operator("grouped_mm(Tensor mat_a, Tensor mat_b, Tensor offs, Tensor? bias) -> Tensor", allocate, lower)


def allocate_packed(
    mat_a: Tensor,
    data: Tensor,
    offs: Tensor,
    bias: Tensor | None,
    packing: str,
    shape: Sequence[int],
    is_reordered: bool,
) -> Tensor:
    return new_result(mat_a, shape[0], shape[1], offs, bias)


def lower_packed(
    result: Tensor,
    mat_a: Tensor,
    data: Tensor,
    offs: Tensor,
    bias: Tensor | None,
    packing: str,
    shape: Sequence[int],
    is_reordered: bool,
) -> Call:
    described = describe(packing, shape, is_reordered)
    return call(result, mat_a, as_b(data, described), offs, bias, described)


PACKED_GROUPED_MM = Operator(
    "packed_grouped_mm(Tensor mat_a, Tensor mat_b, Tensor offs, Tensor? bias, str packing, SymInt[] shape,"
    " bool is_reordered) -> Tensor",
    allocate_packed,
    lower_packed,
)

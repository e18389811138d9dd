"""`torch._scaled_mm` and `torch._int_mm`."""

import torch
from torch import Tensor

from falchion._block_scaled import BLOCK, E4M3, BlockScaled, scales_shape
from falchion._checks import HALVES, check_dtype, check_matrices, check_optional, check_shape, check_tensor
from falchion._description import Call, Options, operand, per_column, per_row
from falchion._operator import Operator
from falchion._scaled_linear import scaled_linear

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
BYTES = (torch.int8, torch.uint8)
RESULT_TYPES = (*HALVES, torch.float32, *FP8)
ONE_VALUE = ((), (1,), (1, 1))


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """`(scale_a * a) @ (scale_b * b) + bias`, for 8-bit floats in any layout.

    The scales are float32: one value each, or `[m, 1]` and `[1, n]`. The result has `a`'s type unless `out_dtype` says
    otherwise, and an 8-bit one is multiplied by `scale_result` before it is rounded.

    Block scales are `[m, k / 128]`, with `[k / 128, n / 128]` or `[k / 128, n]`, each rounded up. Their result is
    bfloat16, unless `out_dtype` is float16 or float32.
    """
    for name, tensor in (("a", a), ("b", b), ("scale_a", scale_a), ("scale_b", scale_b)):
        check_tensor(name, tensor)
    check_optional("bias", bias)
    check_optional("scale_result", scale_result)
    if has_blocks(a, b, scale_a, scale_b):
        return by_blocks(a, b, scale_a, scale_b, bias, out_dtype or torch.bfloat16)
    if out_dtype is None:
        out_dtype = a.dtype
    else:
        check_dtype("out_dtype", out_dtype, RESULT_TYPES)
    if bias is not None and bias.dtype != out_dtype:
        check_dtype("bias", bias.dtype, (*HALVES, torch.float32))
        bias = bias.float()
    scale_result = scale_result if out_dtype in FP8 else None
    return SCALED_MM(a, b, out_dtype, scale_a, scale_b, bias, scale_result, bool(use_fast_accum))


def has_blocks(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> bool:
    """Up to a depth of one block, only B's square blocks differ from a scale for each row and column."""
    if any(it.dim() != 2 for it in (a, b, scale_a, scale_b)):
        return False
    if a.shape[1] > BLOCK:
        return scale_a.shape[1] == scales_shape(a.shape, 1)[1]
    return scale_b.shape[1] not in (1, b.shape[1]) and scale_b.shape == scales_shape(b.mT.shape, BLOCK)[::-1]


def by_blocks(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    check_matrices(a, b)
    for name, codes in (("a", a), ("b", b)):
        check_dtype(name, codes.dtype, [E4M3])
    check_dtype("out_dtype", dtype, (*HALVES, torch.float32))
    check_shape("scale_a", scale_a, scales_shape(a.shape, 1))
    check_shape("scale_b", scale_b, *(scales_shape(b.mT.shape, height)[::-1] for height in (BLOCK, 1)))
    check_shape("bias", bias, b.shape[1:], (1, b.shape[1]))
    factors = BlockScaled(a, scale_a), BlockScaled(b.mT, scale_b.mT)
    return scaled_linear(*factors, None if bias is None else bias.flatten(), out_dtype=dtype)  # type: ignore[no-any-return]


def allocate_scaled(
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    scale_result: Tensor | None,
    use_fast_accum: bool,
) -> Tensor:
    check_dtype("a", a.dtype, FP8)
    check_dtype("b", b.dtype, FP8)
    check_matrices(a, b)
    m, n = a.shape[0], b.shape[1]
    scales = (("scale_a", scale_a, (m, 1)), ("scale_b", scale_b, (1, n)), ("scale_result", scale_result, ()))
    for name, scale, shape in scales:
        if scale is not None:
            check_dtype(name, scale.dtype, [torch.float32])
            check_shape(name, scale, shape, *ONE_VALUE)
    check_shape("bias", bias, (n,), (1, n))
    return a.new_empty((m, n), dtype=out_dtype)


def lower_scaled(
    result: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    scale_result: Tensor | None,
    use_fast_accum: bool,
) -> Call:
    operands = {
        "a": operand(a),
        "b": operand(b),
        "scale_a": per_row(scale_a),
        "scale_b": per_column(scale_b),
        "bias": per_column(bias),
        "scale_d": per_column(scale_result),
        "d": operand(result),
    }
    # It is leave to lose precision, and only kernels with 16-bit results take it.
    is_fast = use_fast_accum and out_dtype in HALVES
    return Call(operands, options=Options(precision="fast_fp8_accumulation" if is_fast else "full"))


def int_mm(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` in int32, for int8 or uint8 matrices of any size and layout."""
    check_tensor("a", a)
    check_tensor("b", b)
    return INT_MM(a, b)


def allocate_int(a: Tensor, b: Tensor) -> Tensor:
    check_dtype("a", a.dtype, BYTES)
    check_dtype("b", b.dtype, BYTES)
    check_matrices(a, b)
    return a.new_empty((a.shape[0], b.shape[1]), dtype=torch.int32)


def lower_int(result: Tensor, a: Tensor, b: Tensor) -> Call:
    return Call({"a": operand(a), "b": operand(b), "d": operand(result)})


SCALED_MM = Operator(
    "scaled_mm(Tensor a, Tensor b, ScalarType out_dtype, Tensor scale_a, Tensor scale_b, Tensor? bias,"
    " Tensor? scale_result, bool use_fast_accum) -> Tensor",
    allocate_scaled,
    lower_scaled,
)
INT_MM = Operator("int_mm(Tensor a, Tensor b) -> Tensor", allocate_int, lower_int)

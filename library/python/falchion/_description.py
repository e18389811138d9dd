"""Operations in the library's terms, and tensors as their operands. `src/description.rs` reads these."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

TYPE_NAMES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "cf32",
    torch.complex128: "cf64",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.int8: "s8",
    torch.uint8: "u8",
    torch.int32: "s32",
}


class Matrix(NamedTuple):
    dtype: str
    rows: int
    columns: int
    layout: str
    leading_dimension: int
    batch_count: int = 1
    batch_stride: int = 0
    is_conjugated: bool = False


class Geometry(NamedTuple):
    conv_kind: str
    images: int
    channels: int
    filters: int
    input: Sequence[int]
    filter: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    output: Sequence[int]
    dilation: Sequence[int]
    groups: int


class Triangle(NamedTuple):
    side: str
    fill: str
    diagonal: str
    is_hermitian: bool


class Packing(NamedTuple):
    weights: str
    rows: int
    columns: int
    batch_count: int
    is_reordered: bool


class Form(NamedTuple):
    kind: str
    details: Geometry | Triangle | Packing | tuple[Packing | None, Packing | None] | None = None


class Recipe(NamedTuple):
    """A checkpoint. `src/weights.rs` explains the fields."""

    format: str
    word: str = ""
    bits: int = 4
    inputs: int = 0
    group_size: int = 0
    is_symmetric: bool = False
    g_idx: Sequence[int] | None = None
    tensors: Sequence[tuple[Matrix, int]] = ()


class Options(NamedTuple):
    precision: str = "full"
    alpha: complex = 1.0
    # It counts only where there is a C.
    beta: complex = 1.0
    is_residual: bool = False
    activation: str | None = None
    # The pairs, if the activation is a gate.
    gate: str | None = None
    custom: str | None = None
    scalars: Sequence[tuple[str, float]] = ()


class Operand(NamedTuple):
    """A matrix, and the tensor that starts at its first element."""

    tensor: Tensor
    matrix: Matrix


class Call(NamedTuple):
    """What the library is to do for an operator."""

    # By role, in the order of the operator's tensors and then its result. They are views of those where possible.
    operands: Mapping[str, Operand | None]
    form: Form = Form("gemm")
    options: Options = Options()
    # If the library cannot write the result where it lies, what it writes in its place.
    staged: Tensor | None = None
    # What only the operands' contents point to, and so has to outlive the launch.
    kept: object = None


def operand(tensor: Tensor) -> Operand:
    """A matrix or a batch of them. It is copied only if neither its rows nor its columns are contiguous."""
    rows, columns = tensor.shape[-2:]
    row_stride, column_stride = tensor.stride()[-2:]
    has_rows, has_columns = column_stride == 1 or columns == 1, row_stride == 1 or rows == 1
    if tensor.numel() == 0 or (has_rows and rows == 1):
        lines = "row", columns
    elif has_columns and columns == 1:
        lines = "column", rows
    elif has_rows:
        lines = "row", row_stride
    elif has_columns:
        lines = "column", column_stride
    else:
        return operand(tensor.contiguous())
    batch = (tensor.shape[0], tensor.stride(0)) if tensor.dim() == 3 else (1, 0)
    return Operand(tensor, Matrix(TYPE_NAMES[tensor.dtype], rows, columns, *lines, *batch, tensor.is_conj()))


def packed(tensor: Tensor, rows: int, columns: int) -> Operand:
    """A tensor's elements, in their order, as a row-major matrix with no gaps."""
    return Operand(tensor.contiguous(), Matrix(TYPE_NAMES[tensor.dtype], rows, columns, "row", columns))


def per_column(vector: Tensor | None) -> Operand | None:
    """A value for each column of the result, or one for all."""
    return None if vector is None else packed(vector, 1, vector.numel())


def per_row(vector: Tensor | None) -> Operand | None:
    """A value for each row of the result, or one for all."""
    return None if vector is None else packed(vector, vector.numel(), 1)


def batched(tensor: Tensor, batch: Sequence[int]) -> Operand:
    """A tensor's matrices, broadcast to `batch` and then in one line."""
    if tensor.dim() == 2:
        return operand(tensor)
    size = tensor.shape[-2:]
    return operand(tensor.expand(*batch, *size).reshape(math.prod(batch), *size))


def as_rows(tensor: Tensor) -> Tensor:
    """The matrix whose rows are the tensor's innermost vectors."""
    return tensor.flatten(0, -2) if tensor.dim() > 1 else tensor.unsqueeze(0)

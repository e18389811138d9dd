"""Products with a matrix that has at most two non-zeros in every four columns."""

from dataclasses import dataclass

import torch
from torch import Tensor

from falchion import _gpu, _native
from falchion._checks import (
    HALVES,
    check_depth,
    check_dimensions,
    check_dtype,
    check_on_gpu,
    check_optional,
    check_same_dtype,
    check_shape,
    check_strided,
    check_tensor,
)
from falchion._description import TYPE_NAMES, Call, Form, Matrix, Operand, as_rows, operand, per_row
from falchion._operator import Operator


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """What `compress` returns. Another release may arrange `data` differently, so save the dense matrix."""

    data: Tensor
    shape: tuple[int, int]
    dtype: torch.dtype


def compress(dense: Tensor) -> SparseMatrix:
    """Compresses a 2:4-sparse matrix of float16 or bfloat16. It waits for the GPU to check that, so do it once."""
    check_tensor("dense", dense)
    check_strided("dense", dense)
    check_on_gpu("dense", dense, "dense", dense)
    check_dtype("dense", dense.dtype, HALVES)
    check_dimensions("dense", dense, 2, 2)
    source, matrix = operand(dense.detach().resolve_neg())
    data = source.new_empty(_native.sparse_bytes(matrix.rows, matrix.columns), dtype=torch.uint8)
    device = data.get_device()
    with torch.cuda.device(device):
        _native.compress(device, _gpu.current_stream(device), matrix, source.data_ptr(), data.data_ptr())
    return SparseMatrix(data, (matrix.rows, matrix.columns), dense.dtype)


def check_sparse(name: str, sparse: SparseMatrix, dense_name: str, dense: Tensor, bias: Tensor | None) -> None:
    if not isinstance(sparse, SparseMatrix):
        raise TypeError(
            f"argument `{name}`: it is of type {type(sparse).__name__}; pass what falchion.compress returns"
        )
    check_tensor(dense_name, dense)
    check_optional("bias", bias)
    check_same_dtype(dense_name, dense, sparse.dtype, name)
    check_same_dtype("bias", bias, sparse.dtype, name)
    check_shape("bias", bias, sparse.shape[:1])
    if dense.device != sparse.data.device:
        check_on_gpu(dense_name, dense, name, sparse.data)


def sparse_mm(a: SparseMatrix, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b`, plus a bias for each row."""
    check_sparse("a", a, "b", b, bias)
    check_dimensions("b", b, 2, 2)
    check_depth("b", b.shape, -2, a.shape[1], "a")
    return SPARSE_MM(a.data, b, a.shape[0], bias, False)


def sparse_linear(x: Tensor, weight: SparseMatrix, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    check_sparse("weight", weight, "x", x, bias)
    check_dimensions("x", x, 1)
    check_depth("x", x.shape, -1, weight.shape[1], "weight")
    outputs = weight.shape[0]
    return SPARSE_MM(weight.data, as_rows(x), outputs, bias, True).view(*x.shape[:-1], outputs)


def allocate(a: Tensor, b: Tensor, rows: int, bias: Tensor | None, transposed: bool) -> Tensor:
    return b.new_empty((b.shape[0], rows) if transposed else (rows, b.shape[1]))


def lower(result: Tensor, a: Tensor, b: Tensor, rows: int, bias: Tensor | None, transposed: bool) -> Call:
    if transposed:
        b, result = b.mT, result.mT
    columns = b.shape[0]
    check_dtype("data", a.dtype, [torch.uint8])
    check_shape("data", a, [_native.sparse_bytes(rows, columns)])
    sparse = Operand(a.contiguous(), Matrix(TYPE_NAMES[b.dtype], rows, columns, "row", columns))
    return Call({"a": sparse, "b": operand(b), "bias": per_row(bias), "d": operand(result)}, Form("spgemm"))


# If `transposed`, both `b` and the result are.
SPARSE_MM = Operator(
    "sparse_mm(Tensor a, Tensor b, int rows, Tensor? bias, bool transposed) -> Tensor", allocate, lower
)

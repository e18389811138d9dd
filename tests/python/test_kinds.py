"""8-bit, grouped, sparse, triangular and symmetric products, on integers whose sums are exact."""

import functools
import itertools

import pytest
import torch
from reference import assert_exact, integers
from torch import Tensor

import falchion

E4M3, E5M2, BF16, F32 = torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16, torch.float32


@pytest.mark.parametrize("is_fast", [False, True])
@pytest.mark.parametrize("is_per_row", [False, True])
@pytest.mark.parametrize(("a_type", "out_dtype"), [(E4M3, BF16), (E5M2, torch.float16), (E4M3, F32), (E4M3, None)])
def test_scaled_mm(device: str, a_type: torch.dtype, out_dtype: torch.dtype, is_per_row: bool, is_fast: bool) -> None:
    for m, n, k in ((48, 32, 64), (48, 32, 64), (5, 7, 33)):
        a, b = integers(m, k, dtype=a_type, device=device), integers(n, k, dtype=E4M3, device=device).T
        shapes = ((m, 1), (1, n)) if is_per_row else ((), (1,))
        scale_a, scale_b = (torch.randint(1, 3, shape, device=device) / 2 for shape in shapes)
        bias, scale_result = integers(n, dtype=BF16, device=device), torch.tensor(0.25, device=device)
        found = falchion.scaled_mm(a, b, scale_a, scale_b, bias, scale_result, out_dtype, is_fast)
        wanted = (a.double() * scale_a) @ (b.double() * scale_b) + bias
        assert_exact(found, wanted if out_dtype else wanted / 4, out_dtype or E4M3)


@pytest.mark.parametrize("b_type", [torch.int8, torch.uint8])
def test_int_mm(device: str, b_type: torch.dtype) -> None:
    for m, n, k in ((32, 64, 128), (1, 3, 77), (4, 4, 0)):
        a, b = (torch.randint(256, shape, device=device) for shape in ((m, k), (k, n)))
        a, b = a.to(torch.int8), b.to(b_type)
        assert_exact(falchion.int_mm(a, b), a.double() @ b.double(), torch.int32)


@pytest.mark.parametrize("bias_shape", [None, (24,), (4, 24)])
def test_grouped_mm_divides_rows(device: str, bias_shape: tuple[int, ...] | None) -> None:
    a, b = integers(50, 32, dtype=BF16, device=device), integers(4, 24, 32, dtype=BF16, device=device).mT
    bias = bias_shape and integers(*bias_shape, dtype=BF16, device=device)
    for ends in ([7, 7, 40, 50], [0, 20, 21, 45]):
        offs = torch.tensor(ends, dtype=torch.int32, device=device)
        each = a.double() @ b.double() + (0 if bias is None else bias.unsqueeze(-2))
        wanted = torch.cat([each[group, slice(*rows)] for group, rows in enumerate(itertools.pairwise([0, *ends]))])
        assert_exact(falchion.grouped_mm(a, b, offs=offs, bias=bias)[: ends[-1]], wanted, BF16)


def test_grouped_mm_divides_columns_or_takes_batches(device: str) -> None:
    a, b = integers(2, 16, 32, dtype=BF16, device=device), integers(32, 24, dtype=BF16, device=device)
    each, offs = a.double() @ b.double(), torch.tensor([8, 24], dtype=torch.int32, device=device)
    assert_exact(falchion.grouped_mm(a, b, offs=offs), torch.cat([each[0, :, :8], each[1, :, 8:]], 1), BF16)
    assert_exact(falchion.grouped_mm(a, b.expand(2, -1, -1)), each, BF16)


def pruned(rows: int, columns: int, device: str) -> Tensor:
    kept = torch.rand(rows, (columns + 3) // 4, 4, device=device).argsort().flatten(1)[:, :columns] < 2
    return integers(rows, columns, dtype=BF16, device=device) * kept


@pytest.mark.parametrize(("n", "k"), [(128, 64), (37, 50)])
def test_sparse_products(device: str, n: int, k: int) -> None:
    weight, bias = pruned(n, k, device), integers(n, dtype=BF16, device=device)
    sparse = falchion.compress(torch.nn.Parameter(weight))
    for _ in range(2):
        x = integers(2, 8, k, dtype=BF16, device=device)
        assert_exact(falchion.sparse_linear(x, sparse, bias), x.double() @ weight.double().T + bias, BF16)
        b = x[0].T.contiguous()
        assert_exact(falchion.sparse_mm(sparse, b, bias), weight.double() @ b.double() + bias[:, None], BF16)


@pytest.mark.gpu
def test_a_dense_matrix_is_not_compressed() -> None:
    with pytest.raises(ValueError, match="`dense`: it is not 2:4-sparse: row 0"):
        falchion.compress(torch.ones(8, 8, dtype=BF16, device="cuda"))


@pytest.mark.parametrize("dtype", [F32, torch.float64], ids=str)
@pytest.mark.parametrize("upper", [False, True])
def test_rank_updates(device: str, upper: bool, dtype: torch.dtype) -> None:
    a, b, c = (integers(*shape, dtype=dtype, device=device) for shape in ((2, 37, 9), (37, 9), (37, 37)))
    triangle, outer = torch.triu if upper else torch.tril, a.double() @ b.double().mT
    for _ in range(2):
        assert_exact(falchion.syrk(a, upper=upper), triangle(a.double() @ a.double().mT), dtype)
        found = falchion.syr2k(a, b, upper=upper, alpha=2, c=c, beta=-1)
        assert_exact(found, triangle(2 * (outer + outer.mT) - 2 * c) + c, dtype)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("upper", [False, True])
def test_triangular_and_symmetric_products(device: str, upper: bool, left: bool) -> None:
    size = (37, 10) if left else (10, 37)
    a, b, c = (integers(*shape, dtype=torch.float64, device=device) for shape in ((37, 37), (3, *size), size))
    strict, diagonal = a.triu(1) if upper else a.tril(-1), a.diag().diag()
    cases = [
        (falchion.symm, {}, strict + diagonal + strict.T),
        (falchion.trmm, {}, strict + diagonal),
        (falchion.trmm, {"unitriangular": True}, strict + torch.eye(37, device=device)),
    ]
    for function, options, matrix in cases:
        found = function(a, b, upper=upper, left=left, alpha=0.5, c=c, beta=2, **options)
        assert_exact(found, 0.5 * (matrix @ b if left else b @ matrix) + 2 * c, torch.float64)


@pytest.mark.parametrize("name", ["syrk", "syr2k", "symm", "trmm", "herk", "her2k", "hemm"])
def test_beta_goes_with_c(device: str, name: str) -> None:
    a, c = (integers(8, 8, dtype=F32, device=device) for _ in range(2))
    function = functools.partial(getattr(falchion, name), *[a] * (1 if name.endswith("rk") else 2))
    assert torch.equal(function(c=c), function() + c) and torch.equal(function(beta=0), function())
    with pytest.raises(ValueError, match="argument `beta`.*give `c`"):
        function(beta=1)

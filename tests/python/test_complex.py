"""Complex products and lists of matrices, on integers whose sums are exact."""

import functools
import itertools

import pytest
import torch
from torch import Tensor

import falchion

COMPLEX = (torch.complex64, torch.complex128)
assert_equal = functools.partial(torch.testing.assert_close, rtol=0, atol=0)


def numbers(*shape: int, dtype: torch.dtype, device: str) -> Tensor:
    parts = torch.randint(-2, 3, (*shape, 2), device=device).float()
    return (torch.view_as_complex(parts) if dtype.is_complex else parts[..., 0]).to(dtype).contiguous()


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_conjugated_views_are_told_from_plain_ones(device: str, dtype: torch.dtype) -> None:
    a, b = (numbers(*shape, dtype=dtype, device=device) for shape in ((3, 21, 21), (21, 21)))
    views = (torch.clone, torch.conj, torch.adjoint, lambda it: it.mT)
    for _, left, right in itertools.product(range(2), views, views):
        assert_equal(falchion.matmul(left(a), right(b)), left(a) @ right(b))
    out = torch.empty_like(a).conj()
    assert_equal(falchion.matmul(a, b, out=out), a @ b)


@pytest.mark.parametrize("shapes", [((5, 7), (7, 3)), ((2, 5, 7), (7,)), ((7,), (2, 7, 3))])
def test_gradients(device: str, shapes: tuple[tuple[int, ...], ...]) -> None:
    a, b = (numbers(*shape, dtype=torch.complex128, device=device).requires_grad_() for shape in shapes)
    assert torch.autograd.gradcheck(falchion.matmul, (a, b), fast_mode=True)
    assert torch.autograd.gradgradcheck(falchion.matmul, (a, b), fast_mode=True)


@pytest.mark.gpu
@pytest.mark.usefixtures("bf16x6")
def test_split_precision_loses_nothing() -> None:
    a, b = torch.randn(2, 2048, 2048, dtype=torch.complex64, device="cuda")
    exact = a.cdouble() @ b.mH.cdouble()
    assert (falchion.matmul(a, b.mH) - exact).norm() <= (a @ b.mH - exact).norm()


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_hermitian_and_symmetric_kinds(device: str, dtype: torch.dtype) -> None:
    a, b, c, square = (numbers(37, columns, dtype=dtype, device=device) for columns in (9, 9, 37, 37))
    alpha, strict, real_c = 1 + 1j, square.tril(-1), c - 1j * c.imag.diag().diag()
    assert_equal(falchion.syrk(a, alpha=alpha), (alpha * a @ a.T).tril())
    assert_equal(
        falchion.herk(a.conj(), c=c.conj(), beta=2), (a.conj() @ a.T + 2 * real_c.conj()).tril() + c.conj().triu(1)
    )
    assert_equal(falchion.her2k(a, b, alpha=alpha), (alpha * a @ b.mH + (alpha * a @ b.mH).mH).tril())
    assert_equal(
        falchion.hemm(square, b, c=a, beta=alpha), (strict + strict.mH + square.real.diag().diag()) @ b + alpha * a
    )
    assert_equal(falchion.trmm(square.mH, b, upper=True), square.tril().mH @ b)
    with pytest.raises(ValueError, match=r"`alpha`.*must be real"):
        falchion.herk(a, alpha=alpha)
    with pytest.raises(TypeError, match="`alpha`"):
        falchion.syrk(a.real, alpha=alpha)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, *COMPLEX], ids=str)
def test_lists_of_matrices(device: str, dtype: torch.dtype) -> None:
    memory = numbers(40, 64, dtype=dtype, device=device)
    a = [memory[row : row + 9, column : column + 16] for row, column in ((0, 0), (3, 1), (20, 8), (0, 0))]
    b = [memory[:16, :5], memory[:5, :16].T, memory[1:17, 3:8].conj(), memory[:32:2, :10:2]]
    for right in (b, b[:1] * 4):
        assert_equal(falchion.array_matmul(a, right), torch.stack(a) @ torch.stack(right))


def test_lists_that_do_not_fit(device: str) -> None:
    a = torch.ones(3, 3, device=device)
    with pytest.raises(ValueError, match="`b`: it has 1 matrices and `a` has 2"):
        falchion.array_matmul([a, a], [a])
    with pytest.raises(ValueError, match=r"`a`: its shape is \[2, 3\]"):
        falchion.array_matmul([a, a[:2]], [a, a])
    with pytest.raises(NotImplementedError, match="no gradient"):
        falchion.array_matmul([a, a], [a, a.clone().requires_grad_()]).sum().backward()

"""BLAS's products with triangular and symmetric matrices, in float32, float64 or a complex type. Batches broadcast.

`beta` needs `c`, and is 1 unless it is given.
"""

import torch
from torch import Tensor

from falchion._checks import (
    COMPLEX,
    beta_for,
    check_depth,
    check_dimensions,
    check_dtype,
    check_expands,
    check_number,
    check_optional,
    check_same_dtype,
    check_tensor,
    common_batch,
)
from falchion._description import Call, Form, Options, Triangle, batched
from falchion._operator import Operator

RANK_UPDATES = ("rank_k", "rank_2k")


def syrk(
    a: Tensor, *, upper: bool = False, alpha: complex = 1.0, c: Tensor | None = None, beta: complex | None = None
) -> Tensor:
    """One triangle of `alpha * a @ a.mT + beta * c`. The other is `c`'s own, or zero."""
    return product("rank_k", a, a, c, alpha, beta, upper, True, False, False)


def syr2k(
    a: Tensor,
    b: Tensor,
    *,
    upper: bool = False,
    alpha: complex = 1.0,
    c: Tensor | None = None,
    beta: complex | None = None,
) -> Tensor:
    """One triangle of `alpha * (a @ b.mT + b @ a.mT) + beta * c`. The other is `c`'s own, or zero."""
    return product("rank_2k", a, b, c, alpha, beta, upper, True, False, False)


def symm(
    a: Tensor,
    b: Tensor,
    *,
    upper: bool = False,
    left: bool = True,
    alpha: complex = 1.0,
    c: Tensor | None = None,
    beta: complex | None = None,
) -> Tensor:
    """`alpha * A @ b + beta * c`, or `b @ A` unless `left`, where A is one triangle of `a` and its mirror image."""
    return product("symm", a, b, c, alpha, beta, upper, left, False, False)


def herk(
    a: Tensor, *, upper: bool = False, alpha: float = 1.0, c: Tensor | None = None, beta: float | None = None
) -> Tensor:
    """`syrk` with `a.mH` in place of `a.mT`. The result's diagonal is real."""
    return product("rank_k", a, a, c, alpha, beta, upper, True, False, True)


def her2k(
    a: Tensor,
    b: Tensor,
    *,
    upper: bool = False,
    alpha: complex = 1.0,
    c: Tensor | None = None,
    beta: float | None = None,
) -> Tensor:
    """`syr2k` of `alpha * a @ b.mH + conj(alpha) * b @ a.mH + beta * c`. The result's diagonal is real."""
    return product("rank_2k", a, b, c, alpha, beta, upper, True, False, True)


def hemm(
    a: Tensor,
    b: Tensor,
    *,
    upper: bool = False,
    left: bool = True,
    alpha: complex = 1.0,
    c: Tensor | None = None,
    beta: complex | None = None,
) -> Tensor:
    """`symm` whose mirror image is conjugated, and whose diagonal is taken to be real."""
    return product("symm", a, b, c, alpha, beta, upper, left, False, True)


def trmm(
    a: Tensor,
    b: Tensor,
    *,
    upper: bool = False,
    left: bool = True,
    unitriangular: bool = False,
    alpha: complex = 1.0,
    c: Tensor | None = None,
    beta: complex | None = None,
) -> Tensor:
    """`alpha * A @ b + beta * c`, or `b @ A` unless `left`, where A is one triangle of `a` with zeros beyond."""
    return product("trmm", a, b, c, alpha, beta, upper, left, unitriangular, False)


def product(
    kind: str, a: Tensor, b: Tensor, c: Tensor | None, alpha: complex, beta: complex | None, *flags: bool
) -> Tensor:
    check_tensor("a", a)
    check_tensor("b", b)
    check_optional("c", c)
    beta = beta_for(c, beta)
    for name, scalar in (("alpha", alpha), ("beta", beta)):
        check_number(name, scalar.real if isinstance(scalar, complex) and a.is_complex() else scalar)
    return BLAS3(a, b, c if c is None else c.resolve_conj(), kind, alpha, beta, *[bool(flag) for flag in flags])


def allocate(
    a: Tensor, b: Tensor, c: Tensor | None, kind: str, alpha: complex, beta: complex, upper: bool, left: bool, *_: bool
) -> Tensor:
    check_dtype("a", a.dtype, (torch.float32, torch.float64, *COMPLEX))
    check_same_dtype("b", b, a.dtype, "a")
    check_same_dtype("c", c, a.dtype, "a")
    check_dimensions("a", a, 2)
    check_dimensions("b", b, 2)
    side = a.shape[-2]
    if kind in RANK_UPDATES:
        check_depth("b", b.shape, -2, side, "a")
        check_depth("b", b.shape, -1, a.shape[-1], "a")
        size = side, side
    else:
        if a.shape[-1] != side:
            raise ValueError(f"argument `a`: its shape is {list(a.shape)}, but its matrices must be square")
        check_depth("b", b.shape, -2 if left else -1, side, "a")
        size = b.shape[-2], b.shape[-1]
    shape = (*common_batch(a, b), *size)
    check_expands("c", c, shape)
    return a.new_empty(shape)


def lower(
    result: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    kind: str,
    alpha: complex,
    beta: complex,
    upper: bool,
    left: bool,
    unit: bool,
    hermitian: bool,
) -> Call:
    # The kernel leaves the other triangle alone.
    if kind in RANK_UPDATES and c is None:
        result.zero_()
    elif kind in RANK_UPDATES and c is not None:
        result.copy_(c)
    batch = result.shape[:-2]
    operands = {
        "a": batched(a, batch),
        "b": None if kind == "rank_k" else batched(b, batch),
        "c": None if c is None else batched(c.expand_as(result), batch),
        "d": batched(result, batch),
    }
    side, fill = "left" if left else "right", "upper" if upper else "lower"
    triangle = Triangle(side, fill, "unit" if unit else "nonunit", hermitian)
    return Call(operands, Form(kind, triangle), Options(alpha=alpha, beta=beta))


BLAS3 = Operator(
    "blas3(Tensor a, Tensor b, Tensor? c, str kind, Scalar alpha, Scalar beta, bool upper, bool left,"
    " bool unit, bool hermitian) -> Tensor",
    allocate,
    lower,
    is_repeatable=False,
)

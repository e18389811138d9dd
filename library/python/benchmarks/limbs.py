"""The errors of bf16x6 products over those of cuBLAS's float32 ones, both against float64."""

from collections.abc import Callable

import torch
from torch import Tensor

import falchion

# Those of the group `split` in scientific.csv.
SIZES = ((2048,) * 3, (4096,) * 3, (8192,) * 3, (3001, 2003, 5005), (16384, 1024, 2048), (8192, 8192, 512))


def normal(rows: int, columns: int) -> Tensor:
    return torch.randn(rows, columns, device="cuda")


def positive(rows: int, columns: int) -> Tensor:
    return torch.rand(rows, columns, device="cuda")


def wide(rows: int, columns: int) -> Tensor:
    """Each row spans 60 powers of ten."""
    return normal(rows, columns) * 10 ** (60 * positive(rows, columns) - 30)


def errors(found: Tensor, exact: Tensor) -> Tensor:
    """The RMS and the worst."""
    error = found - exact
    return torch.stack([error.square().mean().sqrt(), error.abs().max()])


def main() -> None:
    falchion.allow_bf16x6(True)
    torch.manual_seed(0)
    draws: list[tuple[Callable[[int, int], Tensor], ...]] = [(normal, normal), (positive, positive), (wide, normal)]
    print("data      size                   RMS  worst")
    for of_a, of_b in draws:
        for m, n, k in SIZES:
            a, b = of_a(m, k), of_b(k, n)
            exact = a.double() @ b.double()
            rms, worst = (errors(falchion.matmul(a, b), exact) / errors(a @ b, exact)).tolist()
            print(f"{of_a.__name__:9} {f'{m}x{n}x{k}':20} {rms:5.2f} {worst:6.2f}")


if __name__ == "__main__":
    main()

"""2,000 seeded shapes and strides for each of `matmul` and `linear`, forward and backward."""

import random

import pytest
import torch
import torch.nn.functional as F
from reference import FLOATS, assert_agrees, strided
from torch import Tensor

import falchion

SEEDS, CASES = range(20), 100


def sides(rng: random.Random, device: str) -> list[int]:
    longest = 9.5 if device == "cuda" else 5.5
    usual = [[round(2 ** rng.uniform(0, longest)), 8 * round(2 ** rng.uniform(0, longest - 3))] for _ in range(3)]
    return [rng.choices([*sizes, 1, 0], [12, 12, 3, 1])[0] for sizes in usual]


def batch(rng: random.Random) -> list[int]:
    return rng.choices([0, 1, 2, 3], [1, 6, 12, 8], k=rng.choice([0, 0, 1, 1, 2, 3]))


def broadcast_from(rng: random.Random, shape: list[int]) -> list[int]:
    if rng.random() < 0.5:
        return shape
    return [rng.choice([1, size]) for size in shape[rng.randint(0, len(shape)) :]]


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul(device: str, seed: int) -> None:
    rng = random.Random(seed)
    for _ in range(CASES):
        (m, n, k), outer, dtype = sides(rng, device), batch(rng), rng.choice(FLOATS)
        shapes = [[k] if rng.random() < 0.1 else broadcast_from(rng, outer) + size for size in ([m, k], [k, n])]
        inputs = [strided(rng, shape, dtype, device) for shape in shapes]
        grad = strided(rng, torch.matmul(*(it.to("meta") for it in inputs)).shape, dtype, device)
        assert_agrees(falchion.matmul, torch.matmul, inputs, grad)


@pytest.mark.parametrize("seed", SEEDS)
def test_linear(device: str, seed: int) -> None:
    rng = random.Random(1000 + seed)
    for _ in range(CASES):
        (m, n, k), dtype = sides(rng, device), rng.choice(FLOATS)
        rows = [] if rng.random() < 0.1 else [*batch(rng), m]
        shapes = {"x": [*rows, k], "weight": [n, k]}
        if rng.random() < 0.6:
            shapes["bias"] = broadcast_from(rng, [n] if rng.random() < 0.9 else [*rows, n])
        if rng.random() < 0.4:
            shapes["residual"] = broadcast_from(rng, [*rows, n])

        def ours(*inputs: Tensor, names: tuple[str, ...] = tuple(shapes)) -> Tensor:
            return falchion.linear(**dict(zip(names, inputs, strict=True)))

        def theirs(x: Tensor, weight: Tensor, *terms: Tensor) -> Tensor:
            return sum(terms, F.linear(x, weight))

        inputs = [strided(rng, shape, dtype, device) for shape in shapes.values()]
        assert_agrees(ours, theirs, inputs, strided(rng, [*rows, n], dtype, device))

"""How DTensor may share out each operator's work along one dimension of a mesh.

A rule is the result's placement and each argument's. DTensor takes the one that moves the least data.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from falchion._conv import CONV
from falchion._eight_bit import INT_MM, SCALED_MM
from falchion._linear import LINEAR
from falchion._matmul import MATMUL, OUTER_SUM

# What DTensor passes for a tensor: its `shape` and `ndim`, and its placements.
Spec = Any
Rule = tuple[list[Placement], list[Placement | None]]

WHOLE, SUMMED = Replicate(), Partial()


def along(tensor: Spec, axis: int | None) -> Placement | None:
    """The placement of an argument that broadcasts, when `axis`, counted from the end, is divided."""
    if tensor is None:
        return None
    if axis is None or -axis > tensor.ndim or tensor.shape[axis] == 1:
        return WHOLE
    return Shard(tensor.ndim + axis)


def product_rules(a: Spec, b: Spec) -> Iterator[Rule]:
    yield [WHOLE], [WHOLE, WHOLE]
    yield [SUMMED], [Shard(a.ndim - 1), Shard(max(b.ndim - 2, 0))]
    batch = max(a.ndim, b.ndim, 2) - 2
    for axis in range(batch):
        placements = [along(operand, axis - batch - 2) for operand in (a, b)]
        if placements != [WHOLE, WHOLE]:
            yield [Shard(axis)], placements
    if a.ndim > 1:
        yield [Shard(batch)], [Shard(a.ndim - 2), WHOLE]
    if b.ndim > 1:
        yield [Shard(batch + (a.ndim > 1))], [WHOLE, Shard(b.ndim - 1)]


def outer_sum_rules(a: Spec, b: Spec) -> Iterator[Rule]:
    last = a.ndim - 1
    yield [WHOLE], [WHOLE, WHOLE]
    yield [Shard(0)], [Shard(last), WHOLE]
    yield [Shard(1)], [WHOLE, Shard(last)]
    for axis in range(last):
        yield [SUMMED], [Shard(axis), Shard(axis)]


def linear_rules(x: Spec, weight: Spec, activation: int, bias: Spec, residual: Spec) -> Iterator[Rule]:
    yield [WHOLE], [WHOLE, WHOLE, None, along(bias, None), along(residual, None)]
    for axis in range(x.ndim - 1):
        if x.shape[axis] != 1:
            yield [Shard(axis)], [Shard(axis), WHOLE, None, along(bias, None), along(residual, axis - x.ndim)]
    if weight.shape[0] != 1:
        yield [Shard(x.ndim - 1)], [WHOLE, Shard(0), None, along(bias, -1), along(residual, -1)]
    # An activation needs the whole sum.
    if not activation:
        terms = [None if term is None else SUMMED for term in (bias, residual)]
        yield [SUMMED], [Shard(x.ndim - 1), Shard(1), None, *terms]


def scaled_rules(
    a: Spec,
    b: Spec,
    out_dtype: torch.dtype,
    scale_a: Spec,
    scale_b: Spec,
    bias: Spec,
    scale_result: Spec,
    is_fast: bool,
) -> Iterator[Rule]:
    last = [along(scale_result, None), None]
    yield [WHOLE], [WHOLE, WHOLE, None, WHOLE, WHOLE, along(bias, None), *last]
    if a.shape[0] != 1:
        yield [Shard(0)], [Shard(0), WHOLE, None, along(scale_a, -2), WHOLE, along(bias, None), *last]
    if b.shape[1] != 1:
        yield [Shard(1)], [WHOLE, Shard(1), None, WHOLE, along(scale_b, -1), along(bias, -1), *last]
    # 8-bit parts cannot be added up.
    if out_dtype.itemsize > 1:
        yield [SUMMED], [Shard(1), Shard(0), None, WHOLE, WHOLE, None if bias is None else SUMMED, *last]


def conv_rules(a: Spec, b: Spec, groups: int, bias: Spec, conv_kind: str, *others: object) -> Iterator[Rule]:
    rest = [None, along(bias, None), None, *[None] * len(others)]
    yield [WHOLE], [WHOLE, WHOLE, *rest]
    if conv_kind == "wgrad":
        yield [SUMMED], [Shard(0), Shard(0), *rest]
    else:
        yield [Shard(0)], [Shard(0), WHOLE, *rest]


for operator, rules in (
    (MATMUL, product_rules),
    (INT_MM, product_rules),
    (OUTER_SUM, outer_sum_rules),
    (LINEAR, linear_rules),
    (SCALED_MM, scaled_rules),
    (CONV, conv_rules),
):
    register_sharding(operator.registered)(rules)

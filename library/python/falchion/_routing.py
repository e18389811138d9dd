"""The way from tokens to their experts' rows, and back."""

from typing import NamedTuple

import torch
from torch import Tensor

from falchion._checks import HALVES, check_dimensions, check_dtype, check_optional, check_shape, check_tensor
from falchion._description import Call, Form, as_rows, operand, per_column
from falchion._operator import Operator

MAX_EXPERTS = 4096


class Routing(NamedTuple):
    """Where each of the tokens' choices lies among the experts' rows. All are int32."""

    # The row after each expert's last.
    offs: Tensor
    # Each row's token, or -1 past the last expert's.
    indices: Tensor
    # Each choice's row, or -1.
    places: Tensor


def as_ids(topk_ids: Tensor) -> Tensor:
    """`torch.topk` gives int64."""
    check_tensor("topk_ids", topk_ids)
    check_dtype("topk_ids", topk_ids.dtype, [torch.int32, torch.int64])
    check_dimensions("topk_ids", topk_ids, 1)
    return topk_ids if topk_ids.dtype == torch.int32 else topk_ids.clamp(-1, MAX_EXPERTS).int()


def moe_route(topk_ids: Tensor, experts: int) -> Routing:
    """Sorts choices of `[..., top_k]` by expert and then by token. An id that is negative or too large gets no row."""
    if not isinstance(experts, (int, torch.SymInt)) or not 0 <= experts <= MAX_EXPERTS:
        raise ValueError(f"argument `experts`: it is {experts!r}, but it must be a count of up to {MAX_EXPERTS}")
    return Routing(*ROUTE(as_ids(topk_ids), experts))


def allocate_routing(ids: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    return ids.new_empty(experts), ids.new_empty(ids.numel()), ids.new_empty(ids.shape)


def lower_routing(result: tuple[Tensor, Tensor, Tensor], ids: Tensor, experts: int) -> Call:
    ends, indices, places = result
    operands = {"ends": per_column(ends), "indices": per_column(indices), "places": operand(as_rows(places))}
    return Call({"ids": operand(as_rows(ids)), **operands}, Form("route"))


def moe_combine(rows: Tensor, places: Tensor, topk_weights: Tensor | None = None) -> Tensor:
    """Each token's sum of the `rows` at its `places`, times their weights, in float32 and in that order."""
    check_tensor("rows", rows)
    check_tensor("places", places)
    check_optional("topk_weights", topk_weights)
    return COMBINE(rows, places, topk_weights)


def check_weights(weights: Tensor | None, ids: Tensor, dtype: torch.dtype) -> None:
    if weights is not None:
        check_dtype("topk_weights", weights.dtype, [torch.float32, dtype])
        check_shape("topk_weights", weights, ids.shape)


def allocate_sum(rows: Tensor, places: Tensor, weights: Tensor | None) -> Tensor:
    check_dtype("rows", rows.dtype, HALVES)
    check_dimensions("rows", rows, 2, 2)
    check_dtype("places", places.dtype, [torch.int32])
    check_dimensions("places", places, 1)
    check_weights(weights, places, rows.dtype)
    return rows.new_empty((*places.shape[:-1], rows.shape[1]))


def lower_sum(result: Tensor, rows: Tensor, places: Tensor, weights: Tensor | None) -> Call:
    tensors = {"a": rows, "places": places, "weights": weights, "d": result}
    return Call({role: None if it is None else operand(as_rows(it)) for role, it in tensors.items()}, Form("combine"))


ROUTE = Operator(
    "moe_route(Tensor topk_ids, SymInt experts) -> (Tensor, Tensor, Tensor)", allocate_routing, lower_routing
)
COMBINE = Operator("moe_combine(Tensor rows, Tensor places, Tensor? topk_weights) -> Tensor", allocate_sum, lower_sum)

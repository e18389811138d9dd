"""A whole mixture-of-experts layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from falchion import _activation, _gpu
from falchion._checks import (
    HALVES,
    check_dimensions,
    check_dtype,
    check_optional,
    check_same_dtype,
    check_shape,
    check_tensor,
)
from falchion._description import Call, Form, Operand, Options, as_rows, operand
from falchion._operator import Context, Gradient, Operator, needs_gradient
from falchion._routing import as_ids, check_weights
from falchion._weights import Weight, autocast, expert_parts, transposed


def moe(
    x: Tensor,
    gate_up: Weight,
    down: Weight,
    topk_ids: Tensor,
    topk_weights: Tensor,
    *,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: _activation.Name = "silu",
    interleaved: bool = False,
) -> Tensor:
    """Each token's sum of its chosen experts' gated blocks, times their weights, in float16 or bfloat16.

    `gate_up` is `[experts, 2 * width, hidden]`, whose gates come first or take turns if `interleaved`, and `down` is
    `[experts, hidden, width]`. An id that is negative or past the experts adds nothing. Dense experts have a gradient.
    """
    check_tensor("x", x)
    check_dimensions("x", x, 1)
    check_tensor("topk_weights", topk_weights)
    check_optional("gate_up_bias", gate_up_bias)
    check_optional("down_bias", down_bias)
    code = _activation.gating(activation, "halves").code
    if _gpu.is_autocasting():
        x, gate_up_bias, down_bias = _gpu.autocast(x), _gpu.autocast(gate_up_bias), _gpu.autocast(down_bias)
        gate_up, down, topk_weights = autocast(gate_up), autocast(down), topk_weights.float()
    *first, first_packing = expert_parts("gate_up", gate_up)
    *second, second_packing = expert_parts("down", down)
    experts, _, width = down.shape
    check_shape("down", down, (experts, x.shape[-1], width))
    check_shape("gate_up", gate_up, (experts, 2 * width, x.shape[-1]))
    tensors = x, *first, *second, as_ids(topk_ids), topk_weights, gate_up_bias, down_bias
    args = *tensors, code, bool(interleaved), first_packing, second_packing, experts, width
    is_dense = isinstance(gate_up, Tensor) and isinstance(down, Tensor)
    return SAVING_MOE(*args)[0] if is_dense and needs_gradient(*tensors) else MOE(*args)


class Arguments(NamedTuple):
    """The operators'."""

    x: Tensor
    gate_up: Tensor
    gate_up_scales: Tensor | None
    down: Tensor
    down_scales: Tensor | None
    topk_ids: Tensor
    topk_weights: Tensor
    gate_up_bias: Tensor | None
    down_bias: Tensor | None
    activation: int
    interleaved: bool
    gate_up_packing: str | None
    down_packing: str | None
    experts: int
    width: int

    def is_dense(self) -> bool:
        marks = self.gate_up_scales, self.down_scales, self.gate_up_packing, self.down_packing
        return all(it is None for it in marks)

    def call(self, kind: str, others: dict[str, Operand]) -> Call:
        experts, hidden, width = self.experts, self.x.shape[-1], self.width
        gate_up, first = transposed("b", *self[1:3], self.gate_up_packing, (experts, 2 * width, hidden))
        down, second = transposed("down", *self[3:5], self.down_packing, (experts, hidden, width))
        operands = {
            "a": operand(as_rows(self.x)),
            **gate_up,
            **down,
            "ids": operand(as_rows(self.topk_ids)),
            "weights": operand(as_rows(self.topk_weights)),
            "bias": None if self.gate_up_bias is None else operand(self.gate_up_bias.contiguous().unsqueeze(1)),
            "down_bias": None if self.down_bias is None else operand(self.down_bias.contiguous().unsqueeze(1)),
        }
        gate = "adjacent" if self.interleaved else "halves"
        options = Options(activation=_activation.coded(self.activation).fused, gate=gate)
        return Call({**operands, **others}, Form(kind, (first, second)), options)


TENSORS = 9
DIFFERENTIABLE = ("x", "gate_up", "down", "topk_weights", "gate_up_bias", "down_bias")


def allocate(*args: Any) -> Tensor:  # noqa: ANN401
    it = Arguments(*args)
    check_dtype("x", it.x.dtype, HALVES)
    check_shape("topk_ids", it.topk_ids, (*it.x.shape[:-1], it.topk_ids.shape[-1]))
    check_weights(it.topk_weights, it.topk_ids, it.x.dtype)
    for name, length in (("gate_up", 2 * it.width), ("down", it.x.shape[-1])):
        weight, scales, packing, bias = (getattr(it, name + end) for end in ("", "_scales", "_packing", "_bias"))
        check_same_dtype(name, weight if scales is None and packing is None else None, it.x.dtype, "x")
        check_same_dtype(f"{name}_bias", bias, it.x.dtype, "x")
        check_shape(f"{name}_bias", bias, (it.experts, length))
    return it.x.new_empty(it.x.shape)


def lower(result: Tensor, *args: Any) -> Call:  # noqa: ANN401
    return Arguments(*args).call("moe", {"d": operand(as_rows(result))})


def allocate_saving(*args: Any) -> tuple[Tensor, Tensor]:  # noqa: ANN401
    it = Arguments(*args)
    return allocate(*args), it.x.new_empty((it.topk_ids.numel(), 2 * it.width))


def lower_saving(result: tuple[Tensor, Tensor], *args: Any) -> Call:  # noqa: ANN401
    return Arguments(*args).call("moe", {"d": operand(as_rows(result[0])), "saved": operand(result[1])})


def save(ctx: Context, inputs: Sequence[Any], output: Tensor | tuple[Tensor, Tensor]) -> None:
    """Only an exported graph differentiates dense experts that saved nothing."""
    saved = None if isinstance(output, Tensor) else output[1]
    if saved is not None:
        ctx.mark_non_differentiable(saved)
        ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:TENSORS], saved)
    ctx.facts = inputs[TENSORS:]


def backward(ctx: Context, grad: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    (*tensors, saved), needs = ctx.saved_tensors, Arguments(*ctx.needs_input_grad)
    it, wanted = Arguments(*tensors, *ctx.facts), tuple(getattr(needs, name) for name in DIFFERENTIABLE)
    if not it.is_dense():
        raise NotImplementedError("quantised experts have no gradient; dequantize them, or use torch.no_grad()")
    if grad is None:
        return (None,) * len(it)
    gradients = MOE_GRADIENT(*it, SAVING_MOE(*it)[1] if saved is None else saved, grad, wanted)
    by_name = dict(zip(names_of(wanted), gradients, strict=True))
    return tuple(by_name.get(name) for name in it._fields)


def names_of(wanted: Sequence[bool]) -> list[str]:
    return [name for name, is_wanted in zip(DIFFERENTIABLE, wanted, strict=True) if is_wanted]


def allocate_gradients(*args: Any) -> list[Tensor]:  # noqa: ANN401
    it = Arguments(*args[:-3])
    types = {"topk_weights": torch.float32}
    return [it.x.new_empty(getattr(it, name).shape, dtype=types.get(name, it.x.dtype)) for name in names_of(args[-1])]


def lower_gradients(results: list[Tensor], *args: Any) -> Call:  # noqa: ANN401
    saved, grad, wanted = args[-3:]
    others = {"saved": operand(saved), "dy": operand(as_rows(grad))}
    for name, result in zip(names_of(wanted), results, strict=True):
        matrices = result.unsqueeze(1) if name.endswith("bias") else result
        others[f"output:{name}"] = operand(as_rows(result) if name in ("x", "topk_weights") else matrices)
    return Arguments(*args[:-3]).call("moe_gradient", others)


PARAMETERS = (
    "Tensor x, Tensor gate_up, Tensor? gate_up_scales, Tensor down, Tensor? down_scales, Tensor topk_ids,"
    " Tensor topk_weights, Tensor? gate_up_bias, Tensor? down_bias, int activation, bool interleaved,"
    " str? gate_up_packing, str? down_packing, SymInt experts, SymInt width"
)
GRADIENT = Gradient(save, backward)
MOE = Operator(f"moe({PARAMETERS}) -> Tensor", allocate, lower, gradient=GRADIENT)
SAVING_MOE = Operator(f"saving_moe({PARAMETERS}) -> (Tensor, Tensor)", allocate_saving, lower_saving, gradient=GRADIENT)
MOE_GRADIENT = Operator(
    f"moe_gradient({PARAMETERS}, Tensor saved, Tensor grad, bool[] wanted) -> Tensor[]",
    allocate_gradients,
    lower_gradients,
)

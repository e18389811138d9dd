"""The layers of Hugging Face's transformers that multiply by their own parameters. It need not be installed."""

import torch
from torch import Tensor, nn

from falchion import _gpu
from falchion._checks import HALVES
from falchion._grouped import grouped_mm
from falchion._linear import linear
from falchion._moe import moe
from falchion._operator import needs_gradient
from falchion._probe import Gate, Watched, gate_between, is_unchanged, stand_in, values, watch
from falchion._routing import moe_combine, moe_route
from falchion._twins import adopt
from falchion._weights import Weight, autocast
from falchion.nn._linear import QuantizedLinear

EXPERT_MATRICES = ("gate_up_proj", "down_proj")


def is_conv1d(layer: nn.Module) -> bool:
    return (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D")


def is_experts(layer: nn.Module) -> bool:
    """Those of every model that lets its experts' implementation be chosen."""
    return hasattr(layer, "_apply_gate") and all(name in vars(layer) for name in ("has_gate", "is_transposed"))


def matrices(layer: nn.Module) -> dict[str, bool]:
    """The names of its weights, each with whether it is transposed from a linear layer's."""
    if is_experts(layer):
        return dict.fromkeys(EXPERT_MATRICES, bool(layer.is_transposed))
    return {"weight": is_conv1d(layer)}


def is_converted(layer: nn.Module) -> bool:
    return isinstance(layer, (Conv1D, Experts))


def convert(layer: nn.Module) -> None:
    """It is a `Conv1D` or experts."""
    if is_converted(layer):
        return
    if is_conv1d(layer):
        adopt(layer, Conv1D)
    else:
        vars(layer).update(_gate=built_in_gate(layer), _watched=watch(layer, EXPERT_MATRICES))
        adopt(layer, Experts)


def built_in_gate(layer: nn.Module) -> Gate | None:
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            both = values(64)[0]
            return gate_between(both, stand_in(layer)._apply_gate(both.clone()))  # type: ignore[operator]
    except Exception:  # noqa: BLE001 - whatever else it needs, it is no such gate
        return None


class Conv1D(nn.Module):
    weight: Tensor
    bias: Tensor

    def _run(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.mT, self.bias)


class Experts(nn.Module):
    """A gate that is not built in, such as gpt-oss's, runs on PyTorch between two grouped products.

    So does one whose activation or settings have changed since it was examined.
    """

    _gate: Gate | None
    _watched: Watched

    def _weight(self, name: str) -> Weight:
        own: Tensor | QuantizedLinear = getattr(self, name)
        if isinstance(own, QuantizedLinear):
            return own.packed  # type: ignore[no-any-return]
        return own.mT if self.is_transposed else own

    def _run(self, *args: Tensor) -> Tensor | None:
        gate_up, down = (self._weight(name) for name in EXPERT_MATRICES)
        is_wide = isinstance(gate_up, Tensor) and gate_up.dtype not in HALVES and not _gpu.is_autocasting()
        if is_wide or len(args) != 3 or hasattr(gate_up, "device_mesh"):
            return None
        x, ids, weights = args
        first, second = (getattr(self, f"{name}_bias") if self.has_bias else None for name in EXPERT_MATRICES)
        if self._gate is None or "_apply_gate" in self.__dict__ or not is_unchanged(self, self._watched):
            return self._in_parts(x, ids, weights, (gate_up, down), (first, second)).to(x.dtype)
        activation, interleaved = self._gate
        return moe(
            x,
            gate_up,
            down,
            ids,
            weights,
            gate_up_bias=first,
            down_bias=second,
            activation=activation,
            interleaved=interleaved,
        ).to(x.dtype)

    def _in_parts(
        self, x: Tensor, ids: Tensor, weights: Tensor, both: tuple[Weight, Weight], biases: tuple[Tensor | None, ...]
    ) -> Tensor:
        if _gpu.is_autocasting():
            x, both, biases = (
                _gpu.autocast(x),
                (autocast(both[0]), autocast(both[1])),
                tuple(map(_gpu.autocast, biases)),
            )
        gate_up, down = (it.mT if isinstance(it, Tensor) else it for it in both)
        offs, indices, places = moe_route(ids, both[0].shape[0])
        # A gather and a weighted sum have no gradient of falchion's.
        is_plain = needs_gradient(x, weights, *self.parameters())
        rows = x[indices.clamp(min=0)] if is_plain else x
        rows = grouped_mm(rows, gate_up, offs=offs, bias=biases[0], indices=None if is_plain else indices)
        rows = grouped_mm(self._apply_gate(rows).to(x.dtype), down, offs=offs, bias=biases[1])  # type: ignore[operator]
        if not is_plain:
            return moe_combine(rows, places, weights.float())
        return (torch.where(places[..., None] >= 0, rows[places], 0) * weights[..., None].float()).sum(-2)

"""Layers that run on falchion."""

from typing import Any, NamedTuple

import torch
import torch.fx
from torch import Tensor

from falchion import _activation
from falchion._gated import gated_linear
from falchion._linear import linear
from falchion._packed import PackedWeight

__all__ = ["GatedMLP", "Linear", "PackedLinear"]

# Symbolic tracing records the call, as it does for PyTorch's own layer.
torch.fx.wrap("linear")
torch.fx.wrap("gated_linear")
torch.fx.wrap("PackedWeight")


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, with its arguments, parameters and state."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def _get_name(self) -> str:
        return "falchion.nn.Linear" if type(self) is Linear else type(self).__name__


class PackedLinear(Linear):
    """A linear layer with frozen, quantised weights. `weight` has their bytes, and its state their saved form."""

    def __init__(self, weight: PackedWeight, bias: Tensor | None = None) -> None:
        torch.nn.Module.__init__(self)
        self.packed = weight
        self.register_parameter("bias", None if bias is None else torch.nn.Parameter(bias.detach()))

    @property
    def packed(self) -> PackedWeight:
        return PackedWeight(self.weight, self.packing, (self.out_features, self.in_features), self.is_reordered)

    @packed.setter
    def packed(self, weight: PackedWeight) -> None:
        if not isinstance(weight, PackedWeight) or weight.dim() != 2:
            raise TypeError("argument `weight`: it must be a falchion.PackedWeight of one matrix")
        self.out_features, self.in_features = weight.shape
        self.packing, self.is_reordered = weight.packing, weight.is_reordered
        data = weight.data
        self.weight = data if isinstance(data, torch.nn.Parameter) else torch.nn.Parameter(data, requires_grad=False)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.packed, self.bias)

    def reset_parameters(self) -> None:
        raise TypeError("quantised weights cannot be drawn anew; assign a PackedWeight to `packed`")

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, weights={self.packing}"

    def _get_name(self) -> str:
        return "falchion.nn.PackedLinear" if type(self) is PackedLinear else type(self).__name__

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars and not self.weight.is_meta:
            destination[prefix + "weight"] = self.packed.to_saved()

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        name = prefix + "weight"
        # A meta tensor is no saved form, and has no values to lose.
        if name in state and not getattr(state[name], "is_meta", False):
            try:
                weight = PackedWeight.from_saved(state[name])
            except (TypeError, ValueError) as error:
                errors.append(f"{name} is not a packed weight; load dense ones before `convert` ({error})")
                return
            if weight.shape != self.packed.shape:
                errors.append(f"{name} has the shape {list(weight.shape)}, not {list(self.packed.shape)}")
                return
            if (weight.packing, weight.is_reordered) != (self.packing, self.is_reordered):
                self.packed = weight.to(self.weight.device)
            state = {**state, name: weight.data}
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)

    def __getstate__(self) -> dict[str, Any]:
        weight = self.weight if self.weight.is_meta else self.packed
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return {**state, "_parameters": {**self._parameters, "weight": weight}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if isinstance(weight := state["_parameters"]["weight"], PackedWeight):
            self.packed = weight


class Roles(NamedTuple):
    """The names of a gated block's layers. Without `up`, `gate` has both halves."""

    gate: str
    up: str | None
    down: str
    activation: _activation.Name
    interleaved: bool = False
    # What else its own `forward` calls, by name, as it was when that was examined.
    parts: tuple[tuple[str, object], ...] = ()


class GatedMLP(torch.nn.Module):
    """`down_proj(activation(gate_proj(x)) * up_proj(x))`, whose first two products and gate are one kernel."""

    def __init__(
        self,
        features: int,
        hidden_features: int,
        bias: bool = False,
        *,
        activation: _activation.Name = "silu",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        _activation.named(activation)
        self._roles = Roles("gate_proj", "up_proj", "down_proj", activation)
        self.gate_proj, self.up_proj = (Linear(features, hidden_features, bias, device, dtype) for _ in range(2))
        self.down_proj = Linear(hidden_features, features, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        if self._can_fuse():
            return self._fused(input)
        gate = _activation.named(self._roles.activation).apply(self.gate_proj(input))
        return self.down_proj(gate * self.up_proj(input))  # type: ignore[no-any-return]

    def _can_fuse(self) -> bool:
        """Not once a layer that would be passed over has been replaced, as by an adapter, or has a hook."""
        roles, every = self._roles, torch.nn.modules.module
        layers = [getattr(self, name) for name in (roles.gate, roles.up) if name is not None]
        if any(type(it) not in (Linear, PackedLinear) or "forward" in it.__dict__ for it in layers):
            return False
        if any(getattr(self, name) is not part for name, part in roles.parts):
            return False
        layers += [part for _, part in roles.parts if isinstance(part, torch.nn.Module)]
        hooks = [
            (it._forward_hooks, it._forward_pre_hooks, it._backward_hooks, it._backward_pre_hooks) for it in layers
        ]
        return not (any(any(own) for own in hooks) or every._has_any_global_hook())

    def _fused(self, x: Tensor) -> Tensor:
        roles = self._roles
        gate, up = getattr(self, roles.gate), None if roles.up is None else getattr(self, roles.up)
        others = (None, gate.bias, None) if up is None else (weight_of(up), gate.bias, up.bias)
        hidden = gated_linear(x, weight_of(gate), *others, activation=roles.activation, interleaved=roles.interleaved)
        return getattr(self, roles.down)(hidden)  # type: ignore[no-any-return]


def weight_of(layer: Linear) -> Tensor | PackedWeight:
    return layer.packed if isinstance(layer, PackedLinear) else layer.weight

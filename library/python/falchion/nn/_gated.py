"""A gated block."""

from typing import NamedTuple

import torch
import torch.fx
from torch import Tensor

from falchion import _activation, _gpu
from falchion._block_scaled import E4M3
from falchion._gated import are_alike, gated_linear, joined
from falchion._operator import needs_gradient
from falchion._probe import Watched, has_hooks, is_unchanged
from falchion._scaled_linear import scaled_linear
from falchion.nn._linear import Linear, PackedLinear, ScaledLinear, weight_of

torch.fx.wrap("gated_linear")


class Roles(NamedTuple):
    """The names of a gated block's layers. Without `up`, `gate` has both halves."""

    gate: str
    up: str | None
    down: str
    activation: _activation.Name
    interleaved: bool = False
    # What else its own `forward` depends on.
    watched: Watched = Watched()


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

    def _run(self, *args: Tensor) -> Tensor | None:
        return self._fused(args[0]) if len(args) == 1 and self._can_fuse() else None

    def _can_fuse(self) -> bool:
        """Not once a layer that would be passed over has been replaced, as by an adapter, or has a hook.

        Nor while an activation or a setting differs from what `convert` examined.
        """
        roles, every = self._roles, torch.nn.modules.module
        layers = [getattr(self, name) for name in (roles.gate, roles.up) if name is not None]
        if not all(is_plain(it) for it in layers):
            return False
        if any(has_hooks(it) for it in layers) or every._has_any_global_hook():
            return False
        return is_unchanged(self, roles.watched)

    def _fused(self, x: Tensor) -> Tensor:
        roles = self._roles
        gate, down = getattr(self, roles.gate), getattr(self, roles.down)
        up = None if roles.up is None else getattr(self, roles.up)
        second, up_bias = (None, None) if up is None else (weight_of(up), up.bias)
        if self._stays_in_fp8(x, gate, up, down):
            pairs: _activation.Pairs = "adjacent" if roles.interleaved else "halves"
            bias = gate.bias if up is None else joined(gate.bias, up_bias)
            hidden = scaled_linear(
                x, gate.packed, bias, up=up and up.packed, activation=roles.activation, gate=pairs, out_dtype=E4M3
            )
            return scaled_linear(hidden, down.packed, down.bias)  # type: ignore[no-any-return]
        hidden = gated_linear(
            x, weight_of(gate), second, gate.bias, up_bias, activation=roles.activation, interleaved=roles.interleaved
        )
        return down(hidden)  # type: ignore[no-any-return]

    @staticmethod
    def _stays_in_fp8(x: Tensor, gate: Linear, up: Linear | None, down: Linear) -> bool:
        """Whether the gate can quantise its own result, with the same values as the last layer would."""
        layers = [it for it in (gate, up, down) if it is not None]
        if any(type(it) is not ScaledLinear for it in layers) or not is_plain(down) or has_hooks(down):
            return False
        if not isinstance(x, Tensor) or x.dtype != torch.bfloat16 or _gpu.is_autocasting():
            return False
        return (up is None or are_alike(weight_of(gate), weight_of(up))) and not needs_gradient(
            x, *(it.bias for it in layers)
        )


def is_plain(layer: torch.nn.Module) -> bool:
    return type(layer) in (Linear, PackedLinear, ScaledLinear) and "forward" not in layer.__dict__

"""Layers that run on falchion."""

from typing import Any

import torch
import torch.fx
from torch import Tensor

from falchion._linear import linear
from falchion._packed import PackedWeight

__all__ = ["Linear", "PackedLinear"]

# Symbolic tracing records the call, as it does for PyTorch's own layer.
torch.fx.wrap("linear")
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

"""Linear layers, with dense or quantised weights."""

from collections.abc import Callable
from typing import Any

import torch
import torch.fx
from torch import Tensor

from falchion._block_scaled import BlockScaled
from falchion._linear import linear
from falchion._packed import PackedWeight
from falchion._weights import Weight

# Symbolic tracing records the call, as it does for PyTorch's own layer.
torch.fx.wrap("linear")
torch.fx.wrap("BlockScaled")
torch.fx.wrap("PackedWeight")


class Named(torch.nn.Module):
    """Tells a layer from PyTorch's own where a model is printed."""

    def _get_name(self) -> str:
        return "falchion.nn." * (type(self).__module__ == "falchion.nn") + type(self).__name__


class Linear(Named, torch.nn.Linear):
    """`torch.nn.Linear`, with its arguments, parameters and state."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def frozen(tensor: Tensor) -> torch.nn.Parameter:
    return tensor if isinstance(tensor, torch.nn.Parameter) else torch.nn.Parameter(tensor, requires_grad=False)


class QuantizedLinear(Linear):
    """A linear layer with frozen weights, which `packed` gives and takes."""

    def __init__(self, weight: Any, bias: Tensor | None = None) -> None:  # noqa: ANN401 - each kind has its own
        torch.nn.Module.__init__(self)
        self.packed = weight
        self.register_parameter("bias", None if bias is None else torch.nn.Parameter(bias.detach()))

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.packed, self.bias)

    def reset_parameters(self) -> None:
        raise TypeError("quantised weights cannot be drawn anew; assign others to `packed`")


class PackedLinear(QuantizedLinear):
    """A linear layer with a `PackedWeight`. `weight` has its bytes, and the layer's state its saved form."""

    @property
    def packed(self) -> PackedWeight:
        shape = (*self.experts, self.out_features, self.in_features)
        return PackedWeight(self.weight, self.packing, shape, self.is_reordered)

    @packed.setter
    def packed(self, weight: PackedWeight) -> None:
        if not isinstance(weight, PackedWeight):
            raise TypeError("argument `weight`: it must be a falchion.PackedWeight")
        self.experts, (self.out_features, self.in_features) = weight.shape[:-2], weight.shape[-2:]
        self.weight, self.packing, self.is_reordered = frozen(weight.data), weight.packing, weight.is_reordered

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, weights={self.packing}"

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


class ScaledLinear(QuantizedLinear):
    """A linear layer in block-scaled fp8. Its `weight` and `weight_scale_inv` are those of checkpoints."""

    @property
    def packed(self) -> BlockScaled:
        return BlockScaled(self.weight, self.weight_scale_inv)

    @packed.setter
    def packed(self, weight: BlockScaled) -> None:
        if not isinstance(weight, BlockScaled) or weight.dim() < 2:
            raise TypeError("argument `weight`: it must be a falchion.BlockScaled matrix")
        self.out_features, self.in_features = weight.shape[-2:]
        self.weight, self.weight_scale_inv = frozen(weight.codes), frozen(weight.scales)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "ScaledLinear":
        """A change of type, as by `half()`, passes over integers, so it is shown the codes and scales as those."""

        def keeping(tensor: Tensor) -> Tensor:
            if tensor is self.weight or tensor is self.weight_scale_inv:
                return fn(tensor.view(torch.int8 if tensor is self.weight else torch.int32)).view(tensor.dtype)
            return fn(tensor)

        return super()._apply(keeping, recurse)  # type: ignore[no-any-return, no-untyped-call]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:  # noqa: ANN401
        dtype = getattr(state.get(prefix + "weight"), "dtype", self.weight.dtype)
        if dtype == self.weight.dtype:
            super()._load_from_state_dict(state, prefix, *others)
        else:
            others[-1].append(f"{prefix}weight is {dtype}, not {self.weight.dtype}; load dense ones before `convert`")


def quantized_class(weight: PackedWeight | BlockScaled) -> type[QuantizedLinear]:
    return PackedLinear if isinstance(weight, PackedWeight) else ScaledLinear


def weight_of(layer: Linear) -> Weight:
    return layer.packed if isinstance(layer, QuantizedLinear) else layer.weight

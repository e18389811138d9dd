"""A layer of experts."""

import torch
import torch.fx
from torch import Tensor

from falchion import _activation
from falchion._moe import moe
from falchion._weights import Weight, expert_parts
from falchion.nn._linear import Linear, quantized_class, weight_of

torch.fx.wrap("moe")


class ExpertLinear(Linear):
    """Holds a weight of `[experts, outputs, inputs]` and a bias of `[experts, outputs]`, for its `MoE`."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        torch.nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape[-2:]
        for name, it in (("weight", weight), ("bias", bias)):
            self.register_parameter(
                name, it if it is None or isinstance(it, torch.nn.Parameter) else torch.nn.Parameter(it)
            )

    def reset_parameters(self) -> None:
        """Each expert's are drawn as a `torch.nn.Linear`'s are."""
        bound = max(self.in_features, 1) ** -0.5
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)


class MoE(torch.nn.Module):
    """`falchion.moe`, whose parameters are those of the layers `gate_up` and `down`. `convert` can quantise them."""

    gate_up: Linear
    down: Linear

    def __init__(
        self,
        features: int,
        hidden_features: int,
        experts: int,
        bias: bool = False,
        *,
        activation: _activation.Name = "silu",
        interleaved: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        _activation.gating(activation, "halves")
        self.activation, self.interleaved = activation, interleaved
        for name, outputs, inputs in (("gate_up", 2 * hidden_features, features), ("down", features, hidden_features)):
            weight = torch.empty(experts, outputs, inputs, device=device, dtype=dtype)
            layer = ExpertLinear(weight, weight.new_empty(experts, outputs) if bias else None)
            layer.reset_parameters()
            self.add_module(name, layer)

    @staticmethod
    def from_weights(
        gate_up: Weight,
        down: Weight,
        *,
        gate_up_bias: Tensor | None = None,
        down_bias: Tensor | None = None,
        activation: _activation.Name = "silu",
        interleaved: bool = False,
    ) -> "MoE":
        """A layer that shares these, which are as `falchion.moe` takes them."""
        layer = MoE(0, 0, 0, activation=activation, interleaved=interleaved, device="meta")
        for name, weight, bias in (("gate_up", gate_up, gate_up_bias), ("down", down, down_bias)):
            expert_parts(name, weight)
            own = ExpertLinear(weight, bias) if isinstance(weight, Tensor) else quantized_class(weight)(weight, bias)
            layer.add_module(name, own)
        return layer

    def forward(self, input: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        return moe(
            input,
            weight_of(self.gate_up),
            weight_of(self.down),
            topk_ids,
            topk_weights,
            gate_up_bias=self.gate_up.bias,
            down_bias=self.down.bias,
            activation=self.activation,
            interleaved=self.interleaved,
        )

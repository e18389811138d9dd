"""Layers that run on falchion."""

import torch
import torch.fx
from torch import Tensor

from falchion._linear import linear

__all__ = ["Linear"]

# Symbolic tracing records the call, as it does for PyTorch's own layer.
torch.fx.wrap("linear")


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, with its arguments, parameters and state."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def _get_name(self) -> str:
        return "falchion.nn.Linear" if type(self) is Linear else type(self).__name__

"""The functions that a linear layer can apply."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Name = Literal["relu", "gelu", "gelu_tanh", "silu"]


class Activation(NamedTuple):
    # What an operator's argument calls it. DTensor tells calls apart by integers, but not by strings.
    code: int
    # The library's word.
    fused: str | None
    apply: Callable[[Tensor], Tensor]
    # Of the result's gradient and the function's argument.
    derivative: Callable[[Tensor, Tensor], Tensor]


def gelu(code: int, fused: str, form: str) -> Activation:
    return Activation(
        code,
        fused,
        lambda z: F.gelu(z, approximate=form),
        lambda grad, z: torch.ops.aten.gelu_backward(grad, z, approximate=form),
    )


ACTIVATIONS: dict[str | None, Activation] = {
    None: Activation(0, None, lambda z: z, lambda grad, z: grad),
    "relu": Activation(1, "relu", F.relu, lambda grad, z: torch.ops.aten.threshold_backward(grad, z, 0)),
    "gelu_tanh": gelu(2, "gelu", "tanh"),
    "silu": Activation(3, "silu", F.silu, torch.ops.aten.silu_backward),
    "gelu": gelu(4, "gelu_erf", "none"),
}


def named(name: Name | None) -> Activation:
    if (name is not None and not isinstance(name, str)) or name not in ACTIVATIONS:
        raise ValueError(f"argument `activation`: it is {name!r}, but it must be one of {list(ACTIVATIONS)}")
    return ACTIVATIONS[name]


def coded(code: int) -> Activation:
    for activation in ACTIVATIONS.values():
        if activation.code == code:
            return activation
    raise ValueError(f"argument `activation`: {code} is not the code of an activation")

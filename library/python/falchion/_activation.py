"""The functions that a linear layer can apply."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Name = Literal["relu", "gelu", "gelu_tanh", "silu"]
Pairs = Literal["halves", "adjacent"]


class Activation(NamedTuple):
    # What an operator's argument calls it. DTensor tells calls apart by integers, but not by strings.
    code: int
    name: Name | None
    # The library's word.
    fused: str | None
    apply: Callable[[Tensor], Tensor]
    # Of the result's gradient and the function's argument.
    derivative: Callable[[Tensor, Tensor], Tensor]


def gelu(code: int, name: Name, fused: str, form: str) -> Activation:
    return Activation(
        code,
        name,
        fused,
        lambda z: F.gelu(z, approximate=form),
        lambda grad, z: torch.ops.aten.gelu_backward(grad, z, approximate=form),
    )


ALL = (
    Activation(0, None, None, lambda z: z, lambda grad, z: grad),
    Activation(1, "relu", "relu", F.relu, lambda grad, z: torch.ops.aten.threshold_backward(grad, z, 0)),
    gelu(2, "gelu_tanh", "gelu", "tanh"),
    Activation(3, "silu", "silu", F.silu, torch.ops.aten.silu_backward),
    gelu(4, "gelu", "gelu_erf", "none"),
)
ACTIVATIONS = {it.name: it for it in ALL}


def named(name: Name | None) -> Activation:
    if (name is not None and not isinstance(name, str)) or name not in ACTIVATIONS:
        raise ValueError(f"argument `activation`: it is {name!r}, but it must be one of {list(ACTIVATIONS)}")
    return ACTIVATIONS[name]


def coded(code: int) -> Activation:
    for activation in ACTIVATIONS.values():
        if activation.code == code:
            return activation
    raise ValueError(f"argument `activation`: {code} is not the code of an activation")


def gating(name: Name | None, gate: Pairs | None) -> Activation:
    """The activation, which is a gate if the outputs are paired."""
    activation = named(name)
    if gate not in (None, "halves", "adjacent"):
        raise ValueError(f'argument `gate`: it is {gate!r}, but it must be "halves" or "adjacent"')
    if gate is not None and name is None:
        raise ValueError('argument `activation`: a gate needs one, such as "silu"')
    return activation


def gated_width(name: str, outputs: int, gate: str | None) -> int:
    if gate is not None and outputs % 2:
        raise ValueError(f"argument `{name}`: it has {outputs} outputs, but a gate's must make pairs")
    return outputs if gate is None else outputs // 2

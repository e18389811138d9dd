"""Finds what a module computes by running it on test values."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from falchion._activation import ACTIVATIONS, Name
from falchion._gated import halves


def values(width: int) -> Tensor:
    sizes = torch.logspace(-2, 6, 9, dtype=torch.float64, device="cpu")[:, None]
    return (sizes * torch.randn(9, width, dtype=torch.float64, device="cpu")).unsqueeze(0)


class Gate(NamedTuple):
    activation: Name
    interleaved: bool


def gate_between(both: Tensor, hidden: Tensor) -> Gate | None:
    """The built-in gate that makes `hidden` of `both`."""
    for interleaved, name in itertools.product([False, True], ACTIVATIONS):
        gate, up = halves(both, interleaved)
        is_alike = hidden.shape == gate.shape == up.shape
        if name and is_alike and torch.allclose(hidden / up, ACTIVATIONS[name].apply(gate), 1e-7, 1e-7):
            return Gate(name, interleaved)
    return None

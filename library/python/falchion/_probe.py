"""Finds what a module computes by running it on test values, and notices when that may no longer hold."""

import copy
import itertools
from collections.abc import Collection
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from falchion._activation import ACTIVATIONS, Name
from falchion._gated import halves

PLAIN = (bool, int, float, str, type(None), torch.dtype)
# What every module has, such as its hooks and `training`.
COMMON = frozenset(dir(nn.Module()))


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


class Watched(NamedTuple):
    """What a module had when it was examined."""

    # The modules and functions that it may call, by name.
    parts: tuple[tuple[str, object], ...] = ()
    # Plain values, each after its part's name, or None for the module's own, and its own name.
    settings: tuple[tuple[str | None, str, object], ...] = ()


def watch(module: nn.Module, layers: Collection[str]) -> Watched:
    """`layers` are those that are looked up on each call anyway."""
    parts = {name: it for name, it in attributes(module).items() if callable(it) and name not in layers}
    owners = [(None, module), *((name, it) for name, it in parts.items() if isinstance(it, nn.Module))]
    settings = [(part, name, it) for part, own in owners for name, it in attributes(own).items() if type(it) in PLAIN]
    return Watched(tuple(parts.items()), tuple(settings))


def is_unchanged(module: nn.Module, watched: Watched) -> bool:
    for name, part in watched.parts:
        if getattr(module, name, None) is not part or (isinstance(part, nn.Module) and has_hooks(part)):
            return False
    for owner, name, value in watched.settings:
        now = getattr(module if owner is None else getattr(module, owner), name, None)
        if type(now) is not type(value) or now != value:
            return False
    return True


def has_hooks(layer: nn.Module) -> bool:
    return any((layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks))


def attributes(module: nn.Module) -> dict[str, object]:
    """Its own, and its classes' plain values."""
    inherited = {name: it for kind in type(module).__mro__[::-1] for name, it in vars(kind).items()}
    every = {name: it for name, it in inherited.items() if type(it) in PLAIN and not name.startswith("__")}
    every |= {**module._parameters, **module._buffers, **module._modules, **vars(module)}
    return {name: it for name, it in every.items() if name not in COMMON}


class Hidden:
    """Stands in for what `watch` cannot follow, such as a configuration or a tensor, and fails if it is used."""

    def refuse(self, *_: object) -> NoReturn:
        raise TypeError("it may change unnoticed")

    __getattr__ = __bool__ = __eq__ = __hash__ = refuse


def stand_in(module: nn.Module, is_part: bool = False) -> nn.Module:
    """A copy to probe, which has only what `watch` follows."""
    twin = copy.copy(module)
    twin._modules = {}
    for name, it in attributes(module).items():
        if isinstance(it, nn.Module) and not is_part:
            vars(twin).pop(name, None)
            twin._modules[name] = stand_in(it, True)
        elif isinstance(it, nn.Module) or not (callable(it) or type(it) in PLAIN):
            vars(twin)[name] = Hidden()
    return twin

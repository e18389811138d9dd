"""Moves a model's layers onto falchion."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from falchion._checks import FLOATS
from falchion._gated_blocks import fuse_blocks
from falchion._packing_layers import pack_model
from falchion._quantize import quantize
from falchion.nn._linear import Linear
from falchion.nn._moe import ExpertLinear

Model = TypeVar("Model", bound=torch.nn.Module)

# The names that a warning gives for each reason.
NAMES_SHOWN = 3
STOCK = (torch.nn.Linear, Linear, ExpertLinear)
WEIGHT_TYPES: tuple[type, ...] = (torch.nn.Parameter, Tensor, FakeTensor)
if torch.distributed.is_available():
    from torch.distributed.tensor import DTensor

    WEIGHT_TYPES += (DTensor,)


def convert(
    model: Model,
    weights: str | None = None,
    *,
    group_size: int | str | None = None,
    symmetric: bool = False,
    skip: Collection[str] = (),
) -> Model:
    """Makes each `torch.nn.Linear` in `model` a `falchion.nn.Linear`, in place, and returns `model`.

    A layer stays the same object, with the same parameters and hooks. A warning lists any that are left alone. With
    `weights`, each gets what `falchion.quantize` makes of these arguments, and so do a `falchion.nn.MoE`'s experts.
    Those whose names match a pattern in `skip`, such as `"lm_head"` or `"*.gate"`, stay dense.
    A block that computes what a `falchion.nn.GatedMLP` does becomes one.
    """
    check_model(model)
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if type(layer) in STOCK and isinstance(layer, torch.nn.Linear) and obstacle(layer) is None
    }
    dense = {}
    if weights is not None:
        pack = functools.partial(quantize, weights=weights, group_size=group_size, symmetric=symmetric)
        dense = pack_model(model, layers, [skip] if isinstance(skip, str) else skip, pack)
    elif group_size is not None or symmetric or skip:
        raise ValueError('argument `weights`: `group_size`, `symmetric` and `skip` need it, such as "u4"')
    for layer in layers.values():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = Linear
    fuse_blocks(model)
    others = unconverted(model)
    warn_of("stay on PyTorch, and falchion.unconverted lists them all", others)
    warn_of("keep dense weights", {name: reason for name, reason in dense.items() if name not in others})
    return model


def warn_of(fate: str, reasons: dict[str, str]) -> None:
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name or "the model")
    if names:
        message = f"these layers {fate}:"
        for reason, its in names.items():
            message += f"\n  {', '.join(its[:NAMES_SHOWN])}{', ...' if len(its) > NAMES_SHOWN else ''}: {reason}"
        warnings.warn(message, stacklevel=3)


def unconverted(model: torch.nn.Module) -> dict[str, str]:
    """The names of the layers in `model` that multiply on PyTorch, each with the reason."""
    check_model(model)
    reasons = {}
    for name, layer in model.named_modules():
        if not isinstance(layer, Linear) and (reason := obstacle(layer)):
            reasons[name] = reason
        elif type(layer) is torch.nn.Linear:
            reasons[name] = "it has not been converted yet"
    return reasons


def check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"argument `model`: it is of type {type(model).__name__}, but it must be a torch.nn.Module")


def obstacle(layer: torch.nn.Module) -> str | None:
    """Why a layer that multiplies cannot be converted."""
    if isinstance(layer, (torch.nn.modules.conv._ConvNd, torch.nn.RNNBase, torch.nn.RNNCellBase, torch.nn.Bilinear)):
        return "only linear layers are converted"
    if isinstance(layer, torch.nn.MultiheadAttention):
        return "it multiplies by its weights itself"
    if not isinstance(layer, torch.nn.Linear):
        return None
    if type(layer) not in STOCK:
        return f"it is a {type(layer).__name__}, which may compute something else"
    if "forward" in vars(layer):
        return "its forward has been replaced"
    if type(layer.weight) not in WEIGHT_TYPES or layer.weight.layout != torch.strided:
        return f"its weight is a {type(layer.weight).__name__} that is not an ordinary dense tensor"
    if layer.weight.dtype not in FLOATS:
        return f"its weight is {layer.weight.dtype}"
    return None

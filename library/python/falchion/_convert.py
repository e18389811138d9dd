"""Moves a model's layers onto falchion."""

import warnings
from collections import defaultdict
from typing import TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from falchion._checks import FLOATS
from falchion.nn import Linear

Model = TypeVar("Model", bound=torch.nn.Module)

# The names that a warning gives for each reason.
NAMES_SHOWN = 3
WEIGHT_TYPES: tuple[type, ...] = (torch.nn.Parameter, Tensor, FakeTensor)
if torch.distributed.is_available():
    from torch.distributed.tensor import DTensor

    WEIGHT_TYPES += (DTensor,)


def convert(model: Model) -> Model:
    """Makes each `torch.nn.Linear` in `model` a `falchion.nn.Linear`, in place, and returns `model`.

    A layer stays the same object, with the same parameters and hooks. A warning lists any that are left alone.
    """
    check_model(model)
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and obstacle(layer) is None:
            layer.__class__ = Linear
    names = defaultdict(list)
    for name, reason in unconverted(model).items():
        names[reason].append(name or "the model")
    if names:
        message = "these layers stay on PyTorch, and falchion.unconverted lists them all:"
        for reason, its in names.items():
            message += f"\n  {', '.join(its[:NAMES_SHOWN])}{', ...' if len(its) > NAMES_SHOWN else ''}: {reason}"
        warnings.warn(message, stacklevel=2)
    return model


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
    if type(layer) is not torch.nn.Linear:
        return f"it is a {type(layer).__name__}, which may compute something else"
    if "forward" in vars(layer):
        return "its forward has been replaced"
    if type(layer.weight) not in WEIGHT_TYPES or layer.weight.layout != torch.strided:
        return f"its weight is a {type(layer.weight).__name__} that is not an ordinary dense tensor"
    if layer.weight.dtype not in FLOATS:
        return f"its weight is {layer.weight.dtype}"
    return None

"""Moves a model's layers onto falchion."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from falchion import _transformers
from falchion._checks import FLOATS, HALVES
from falchion._gated_blocks import fuse_blocks
from falchion._packing_layers import pack_model
from falchion._quantize import quantize
from falchion.nn import _conv
from falchion.nn._linear import Linear, Named, QuantizedLinear
from falchion.nn._moe import ExpertLinear

Model = TypeVar("Model", bound=torch.nn.Module)

# The names that a warning gives for each reason.
NAMES_SHOWN = 3
# The layer that takes the place of each of PyTorch's.
OWN: dict[type, type[torch.nn.Module]] = {layer.__bases__[-1]: layer for layer in (Linear, *_conv.LAYERS)}
STOCK = (*OWN, *OWN.values(), ExpertLinear)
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
    """Makes each linear and convolution layer in `model` that of `falchion.nn`, in place, and returns `model`.

    A layer stays the same object, with the same parameters and hooks. A warning lists any that are left alone. With
    `weights`, linear layers and a `falchion.nn.MoE`'s experts get what `falchion.quantize` makes of these arguments.
    Those whose names match a pattern in `skip`, such as `"lm_head"` or `"*.gate"`, stay dense, as do all within
    a block whose name does.
    A block that computes what a `falchion.nn.GatedMLP` does becomes one. transformers' `Conv1D` and experts keep their
    classes' names, and run on falchion too.
    """
    check_model(model)
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if ((type(layer) in STOCK and isinstance(layer, torch.nn.Linear)) or is_foreign(layer))
        and obstacle(layer) is None
    }
    dense = {}
    if weights is not None:
        pack = functools.partial(quantize, weights=weights, group_size=group_size, symmetric=symmetric)
        dense = pack_model(model, layers, [skip] if isinstance(skip, str) else skip, pack)
    elif group_size is not None or symmetric or skip:
        raise ValueError('argument `weights`: `group_size`, `symmetric` and `skip` need it, such as "u4"')
    for module in model.modules():
        if type(module) in OWN and obstacle(module) is None:
            module.__class__ = OWN[type(module)]
        elif is_foreign(module) and obstacle(module) is None:
            _transformers.convert(module)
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
        if not isinstance(layer, Named) and (reason := obstacle(layer)):
            reasons[name] = reason
        elif type(layer) in OWN or (is_foreign(layer) and not _transformers.is_converted(layer)):
            reasons[name] = "it has not been converted yet"
    return reasons


def check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"argument `model`: it is of type {type(model).__name__}, but it must be a torch.nn.Module")


def is_foreign(layer: torch.nn.Module) -> bool:
    return _transformers.is_conv1d(layer) or _transformers.is_experts(layer)


def obstacle(layer: torch.nn.Module) -> str | None:
    """Why a layer that multiplies cannot be converted."""
    if isinstance(layer, (torch.nn.RNNBase, torch.nn.RNNCellBase, torch.nn.Bilinear)):
        return "only linear and convolution layers are converted"
    if isinstance(layer, torch.nn.MultiheadAttention):
        return "it multiplies by its weights itself"
    is_conv = isinstance(layer, torch.nn.modules.conv._ConvNd)
    if not (is_conv or isinstance(layer, torch.nn.Linear) or is_foreign(layer)):
        return None
    if type(layer) not in STOCK and not is_foreign(layer):
        return f"it is a {type(layer).__name__}, which may compute something else"
    if "forward" in vars(layer) or "_conv_forward" in vars(layer):
        return "its forward has been replaced"
    if _transformers.is_experts(layer) and (not layer.has_gate or getattr(layer, "has_post_expert_norm", False)):
        return "its experts have no gate, or a norm of their own"
    for weight in (getattr(layer, name) for name in _transformers.matrices(layer)):
        if isinstance(weight, QuantizedLinear):
            continue
        if type(weight) not in WEIGHT_TYPES or weight.layout != torch.strided:
            return f"its weight is a {type(weight).__name__} that is not an ordinary dense tensor"
        if weight.dtype not in ((*HALVES, torch.float32) if is_conv else FLOATS):
            return f"its weight is {weight.dtype}"
    return None

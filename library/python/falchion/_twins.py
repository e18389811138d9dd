"""Classes that put falchion's way of computing a layer in front of the layer's own."""

import functools
import inspect
from typing import Any

from torch import Tensor, nn

# A subclass of `nn.Module`.
Kind = Any


def adopt(layer: nn.Module, own: Kind) -> None:
    """Makes `layer` an `own` as well as what it was.

    `own._run` gets the arguments of `forward` by position, and gives the result, or None to leave it to that.
    """
    stock: Kind = type(layer)
    layer.__class__ = twin_class(stock, own)


@functools.cache
def twin_class(stock: Kind, own: Kind) -> type[nn.Module]:
    """It keeps the name, methods and constructor of `stock`."""
    names = list(inspect.signature(stock.forward).parameters)[1:]

    def forward(self: nn.Module, *args: Tensor, **kwargs: Tensor) -> object:
        later = names[len(args) : len(args) + len(kwargs)]
        is_in_order = len(later) == len(kwargs) and all(name in kwargs for name in later)
        result = own._run(self, *args, *(kwargs[name] for name in later)) if is_in_order else None
        return stock.forward(self, *args, **kwargs) if result is None else result

    members = {
        "forward": functools.wraps(stock.forward)(forward),
        "__new__": lambda cls, *args, **kwargs: stock(*args, **kwargs),
        "__reduce_ex__": lambda self, protocol: (blank, (stock, own), self.__getstate__()),
        "__module__": stock.__module__,
    }
    return type(stock.__name__, (stock, own), members)


def blank(stock: Kind, own: Kind) -> nn.Module:
    """Pickles name this function."""
    return object.__new__(twin_class(stock, own))

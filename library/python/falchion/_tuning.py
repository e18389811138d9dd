"""Measures the fastest kernels for a model's own products, with the tuner that the profiler uses."""

import math
import os
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch

from falchion import _gpu, _native, _runner
from falchion._block_scaled import BlockScaled
from falchion._checks import FLOATS, HALVES, check_dtype, check_number, check_on_gpu
from falchion._description import TYPE_NAMES, Matrix, Packing
from falchion._weights import parts
from falchion.nn._gated import GatedMLP
from falchion.nn._linear import Linear, weight_of

Rows = int | range | Iterable[int | range]


class Product(NamedTuple):
    a: Matrix
    b: Matrix
    d: Matrix
    precision: str
    # The first and the last m, in place of its own.
    rows: tuple[int, int] | None = None
    weights: str | None = None
    # Its epilogue's words, as the profiler has them.
    epilogue: str | None = None
    # The blocks of B's scales.
    scales: str | None = None


def tune(
    work: torch.nn.Module | Callable[[], object],
    path: str | os.PathLike[str] | None = None,
    *,
    rows: Rows | None = None,
    seconds: float = math.inf,
    new_kernels: int | None = None,
    report: Callable[[str], object] | None = print,
) -> None:
    """Finds the fastest plan for each of some matrix products on the current GPU, and follows them from then on.

    `work` is a function, which is called once to see its products, or a converted model, whose layers are tuned for
    each number or range of `rows`. The winners are added to the tuning file at `path`, also after Ctrl-C. Nothing new
    is started after `seconds`, and at most `new_kernels` are compiled for a product. `report` gets each result.
    """
    check_number("seconds", seconds)
    if not seconds > 0:
        raise ValueError(f"argument `seconds`: it is {seconds}, but it must be positive")
    if new_kernels is not None and (not isinstance(new_kernels, int) or not 0 <= new_kernels < 2**32):
        raise ValueError(f"argument `new_kernels`: it is {new_kernels!r}, but it must be a count")
    if isinstance(work, torch.nn.Module):
        products = of_layers(work, rows)
    elif not callable(work):
        raise TypeError(f"argument `work`: it is of type {type(work).__name__}, but it must be a model or a function")
    elif rows is not None:
        raise ValueError("argument `rows`: a function's products have their own; leave it out, or pass a model")
    else:
        products = of_function(work)
    if not products:
        raise ValueError("argument `work`: it has no matrix product on falchion and the current GPU; convert it first")

    def tell(news: str, is_trouble: bool) -> None:
        if is_trouble:
            warnings.warn(news, stacklevel=3)
        elif report is not None:
            report(news)

    # The tuner has a stream and memory of its own.
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    _native.tune(_gpu.current_device(), products, path, seconds, new_kernels, tell)


def load_tuning(path: str | os.PathLike[str]) -> None:
    """Follows a tuning file on the current GPU, and compiles the winners in the spec beside it."""
    _native.load_tuning(torch.cuda.current_device(), path)


def of_function(work: Callable[[], object]) -> list[Product]:
    with _runner.recording() as calls:
        work()
    products = []
    for device, (kind, packing), matrices, options in calls:
        if kind == "gemm" and options.custom is None and matrices["a"].columns and device == _gpu.current_device():
            a, b, d = (matrices[role] for role in "abd")
            weights = None
            if isinstance(packing, Packing):
                b, weights = Matrix(a.dtype, a.columns, d.columns, "column", a.columns), packing.weights
            gate = options.gate and gate_words("up" in matrices, options.gate == "adjacent")
            scales = None
            if "blocks:b" in matrices:
                scales = blocks_word(matrices["blocks:b"].rows != b.columns)
            if "blocks:d" in matrices:
                d, gate = d._replace(dtype="bf16"), f"{gate}_quantised" if gate else "quantised"
            products.append(Product(a, b, d, options.precision, None, weights, gate, scales))
    return list(dict.fromkeys(products))


def blocks_word(has_squares: bool) -> str:
    return "128x128" if has_squares else "1x128"


def gate_words(is_apart: bool, is_interleaved: bool) -> str:
    return "swiglu" + "_apart" * is_apart + "_interleaved" * is_interleaved


def of_layers(model: torch.nn.Module, rows: Rows | None) -> list[Product]:
    spans = []
    for given in rows if isinstance(rows, Iterable) and not isinstance(rows, range) else [rows]:
        span = range(given, given + 1) if isinstance(given, int) else given
        if not isinstance(span, range) or span.step != 1 or not 0 < span.start < span.stop <= 2**31:
            raise ValueError(f"argument `rows`: it is {rows!r}, but a model needs counts, or ranges like range(1, 257)")
        spans.append((span[0], span[-1]))
    products, activations = [], activations_of(model)
    layers: list[tuple[Linear, str | None]] = [(it, None) for it in model.modules() if isinstance(it, Linear)]
    for block in (it for it in model.modules() if isinstance(it, GatedMLP) and it._can_fuse()):
        roles = block._roles
        layers.append((getattr(block, roles.gate), gate_words(roles.up is not None, roles.interleaved)))
    for layer, gate in layers:
        own = weight_of(layer)
        weight, _, packing = parts(own)
        check_on_gpu("work", weight, "work", weight)
        dtype = own.dtype if isinstance(own, torch.Tensor) else activations
        dtype = torch.get_autocast_dtype(_gpu.DEVICE_TYPE) if _gpu.is_autocasting() else dtype
        check_dtype("work", dtype, FLOATS)
        if weight.get_device() == _gpu.current_device() and weight.numel() and own.dim() == 2:
            name, n, k = TYPE_NAMES[dtype], layer.out_features, layer.in_features
            n //= 2 if gate and "apart" not in gate else 1
            scales, read = (blocks_word(own.has_squares()), "e4m3") if isinstance(own, BlockScaled) else (None, name)
            matrices = Matrix(read, 1, k, "row", k), Matrix(read, k, n, "column", k), Matrix(name, 1, n, "row", n)
            precision = _gpu.matmul_precision() if dtype == torch.float32 else "full"
            products += [Product(*matrices, precision, span, packing, gate, scales) for span in spans]
    return list(dict.fromkeys(products))


def activations_of(model: torch.nn.Module) -> torch.dtype:
    """What its packed layers are taken to multiply: the 16-bit type of its other parameters, or else bfloat16."""
    return next((it.dtype for it in model.parameters() if it.dtype in HALVES), torch.bfloat16)

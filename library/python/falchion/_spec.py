"""Kernels from a spec's text, and products with its own epilogues."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from falchion import _native
from falchion._checks import (
    check_depth,
    check_dimensions,
    check_dtype,
    check_expands,
    check_number,
    check_optional,
    check_same_dtype,
    check_shape,
    check_tensor,
)
from falchion._description import TYPE_NAMES, Call, Options, as_rows, operand, per_column, per_row
from falchion._gpu import matmul_allows_tf32
from falchion._operator import Operator

DTYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
# The latest definition of each epilogue's name, for the types of A, B and D. The library keeps no other.
LATEST: dict[tuple[str, tuple[str, str, str]], Epilogue] = {}


class Epilogue:
    """A product that ends in a spec's own expression."""

    def __init__(self, kernels: Sequence[_native.Epilogue]) -> None:
        self.name = kernels[0]["name"]
        self.per_row, self.per_column = tuple(kernels[0]["per_row"]), tuple(kernels[0]["per_column"])
        self.scalars = tuple(kernels[0]["scalars"])
        self._identity = kernels[0]["identity"]
        self._precisions = [(kernel["types"], kernel["precision"]) for kernel in kernels]
        self._dtypes = [tuple(DTYPES[name] for name in kernel["types"]) for kernel in kernels]

    def __repr__(self) -> str:
        return f"<falchion.Epilogue {self.name}({', '.join(self.per_row + self.per_column + self.scalars)})>"

    def __call__(
        self,
        a: Tensor,
        b: Tensor,
        /,
        *,
        c: Tensor | None = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        out_dtype: torch.dtype | None = None,
        **inputs: Tensor | float,
    ) -> Tensor:
        """The expression, where `acc` is `a @ b` for `a` of `[..., k]` and `b` of `[k, n]`.

        Its vectors and scalars are given by name. `out_dtype` is needed only if the spec has several.
        """
        check_tensor("a", a)
        check_tensor("b", b)
        check_optional("c", c)
        names = self.per_row + self.per_column + self.scalars
        for name in (*inputs, *names):
            if name not in names or name not in inputs:
                raise TypeError(f"argument `{name}`: the inputs of `{self.name}` are {list(names)}; give exactly those")
        for name in self.per_row + self.per_column:
            check_tensor(name, inputs[name])
        for name, value in (("alpha", alpha), ("beta", beta), *[(name, inputs[name]) for name in self.scalars]):
            check_number(name, value)
        served = [types[2] for types in self._dtypes if types[0] == a.dtype and types[1] == b.dtype]
        if not served:
            raise TypeError(f"argument `a`: the spec has no kernel for {a.dtype} by {b.dtype}; add one to its `types`")
        if out_dtype is not None or any(dtype != served[0] for dtype in served):
            check_dtype("out_dtype", out_dtype, served)
        vectors = [inputs[name] for name in self.per_row + self.per_column]
        scalars = [alpha, beta, *[inputs[name] for name in self.scalars]]
        # Only the dispatcher looks at the tensors in a list.
        return CUSTOM_MM.registered(a, b, out_dtype or served[0], c, vectors, scalars, self.name, self._identity)


class Compiled:
    """A spec's kernels. If it has one epilogue of its own, calling this calls that."""

    def __init__(self, compiled: _native.Compiled) -> None:
        self.kernels = tuple(compiled["kernels"])
        # The combinations that cannot be built, each with its reason.
        self.dropped = tuple(compiled["dropped"])
        names = dict.fromkeys(kernel["name"] for kernel in compiled["epilogues"])
        self.epilogues = {name: Epilogue([it for it in compiled["epilogues"] if it["name"] == name]) for name in names}

    def __repr__(self) -> str:
        return f"<falchion.Compiled: {len(self.kernels)} kernel(s), with the epilogues {list(self.epilogues)}>"

    def __call__(self, a: Tensor, b: Tensor, /, **inputs: Tensor | float | torch.dtype | None) -> Tensor:
        if len(self.epilogues) != 1:
            raise TypeError(
                f"the spec's gemm kernels have the epilogues {list(self.epilogues)}; call one of `.epilogues`,"
                " or falchion.matmul for kernels that have none"
            )
        (epilogue,) = self.epilogues.values()
        return epilogue(a, b, **inputs)  # type: ignore[arg-type]


def compile(spec: str | os.PathLike[str]) -> Compiled:
    """Compiles a spec, from its YAML or from a `Path`, and adds its kernels to those that calls choose among.

    It needs no GPU. Kernels are cached on disk.
    """
    if not isinstance(spec, (str, os.PathLike)):
        raise TypeError(f"argument `spec`: it is of type {type(spec).__name__}, but it must be YAML text or a Path")
    if isinstance(spec, str) and "\n" not in spec and spec.endswith((".yaml", ".yml")):
        raise ValueError(f"argument `spec`: a str is the spec's text; to read a file, pass Path({spec!r})")
    native = _native.compile_spec(spec if isinstance(spec, str) else Path(spec).read_text(encoding="utf-8"))
    for warning in native["warnings"]:
        warnings.warn(warning, stacklevel=2)
    compiled = Compiled(native)
    LATEST.update({(it["name"], it["types"]): compiled.epilogues[it["name"]] for it in native["epilogues"]})
    return compiled


def allocate(a: Tensor, b: Tensor, out_dtype: torch.dtype, c: Tensor | None, *others: object) -> Tensor:
    check_dimensions("a", a, 1)
    check_dimensions("b", b, 2, 2)
    check_depth("b", b.shape, -2, a.shape[-1], "a")
    shape = (*a.shape[:-1], b.shape[1])
    check_same_dtype("c", c, out_dtype, "the result")
    check_expands("c", c, shape)
    return a.new_empty(shape, dtype=out_dtype)


def lower(
    result: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype,
    c: Tensor | None,
    vectors: Sequence[Tensor],
    scalars: Sequence[float],
    name: str,
    identity: str,
) -> Call:
    types = TYPE_NAMES[a.dtype], TYPE_NAMES[b.dtype], TYPE_NAMES[out_dtype]
    epilogue = LATEST.get((name, types))
    if epilogue is None or epilogue._identity != identity:
        raise ValueError(f"`{name}` does not have this definition now; compile its spec again, or rename one of them")
    d = as_rows(result)
    operands = {
        "a": operand(as_rows(a)),
        "b": operand(b),
        "c": None if c is None else operand(as_rows(c.expand_as(result))),
        "d": operand(d),
    }
    for input_name, vector in zip(epilogue.per_row + epilogue.per_column, vectors, strict=True):
        is_per_row = input_name in epilogue.per_row
        check_dtype(input_name, vector.dtype, list(dict.fromkeys([out_dtype, torch.float32])))
        shapes = [result.shape[:-1], (*result.shape[:-1], 1), d.shape[:1]] if is_per_row else [d.shape[1:]]
        check_shape(input_name, vector, *dict.fromkeys(map(tuple, shapes)), ())
        operands[f"vector:{input_name}"] = per_row(vector) if is_per_row else per_column(vector)

    # The spec's kernels decide the precision. Where it has both for float32, PyTorch's setting does.
    offered = [precision for served, precision in epilogue._precisions if served == types]
    wanted = "tf32" if "tf32" in offered and matmul_allows_tf32() else "full"
    alpha, beta, *values = scalars
    named = list(zip(epilogue.scalars, values, strict=True))
    options = Options(wanted if wanted in offered else offered[0], alpha, beta, custom=name, scalars=named)
    return Call(operands, options=options)


CUSTOM_MM = Operator(
    "custom_mm(Tensor a, Tensor b, ScalarType out_dtype, Tensor? c, Tensor[] vectors, float[] scalars, str name,"
    " str identity) -> Tensor",
    allocate,
    lower,
    allows_tf32=lambda: False,
    is_repeatable=False,
)

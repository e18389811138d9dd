"""Kernels from a spec's text."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

from torch import Tensor

from falchion import _native
from falchion._custom import LATEST, Epilogue, Input, Results
from falchion._packed import PackedWeight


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

    def __call__(self, a: Tensor, b: Tensor | PackedWeight, /, **inputs: Input) -> Results:
        if len(self.epilogues) != 1:
            raise TypeError(
                f"the spec's kernels have the epilogues {list(self.epilogues)}; call one of `.epilogues`,"
                " or falchion.matmul for kernels that have none"
            )
        (epilogue,) = self.epilogues.values()
        return epilogue(a, b, **inputs)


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

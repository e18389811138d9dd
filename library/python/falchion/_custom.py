"""Products and convolutions that end in a spec's own epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from falchion import _native
from falchion._checks import (
    beta_for,
    check_depth,
    check_dimensions,
    check_dtype,
    check_expands,
    check_number,
    check_optional,
    check_shape,
    check_tensor,
)
from falchion._conv import Sizes, walk
from falchion._description import (
    TYPE_NAMES,
    Call,
    Form,
    Geometry,
    Matrix,
    Operand,
    Options,
    as_rows,
    operand,
    packed,
    per_column,
    per_row,
)
from falchion._gpu import matmul_precision
from falchion._operator import Operator
from falchion._packed import PackedWeight, as_b, describe
from falchion._runner import clear

# A tensor, a number or a type, as its name calls for.
Input = Any
# A tensor, or a tuple of them if the spec has several.
Results = Any

DTYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
# The latest definition of each epilogue's name, for the types of A, B and D. The library keeps no other.
LATEST: dict[tuple[str, tuple[str, str, str]], Epilogue] = {}


class Declared(NamedTuple):
    """A matrix that an epilogue reads or writes. D has no name."""

    name: str
    # None is D's.
    dtype: str | None
    is_halved: bool
    # What a reduction has a value for.
    reduced: str | None


class Epilogue:
    """A product that ends in a spec's own expression."""

    def __init__(self, kernels: Sequence[_native.Epilogue]) -> None:
        own = kernels[0]
        self.name, self.scalars = own["name"], tuple(own["scalars"])
        self.per_row, self.per_column = tuple(own["per_row"]), tuple(own["per_column"])
        self.matrices = tuple(it[0] for it in own["matrices"] if it[0] != "c")
        self.outputs = tuple(it[0] for it in own["outputs"])
        d = Declared("", None, own["stores"] == "half", None)
        self._read = {"c": d, **{it[0]: Declared(*it) for it in own["matrices"]}}
        self._written = [d] * (own["stores"] != "nothing") + [Declared(*it) for it in own["outputs"]]
        self._names = self.per_row + self.per_column + self.matrices + self.scalars
        self._identity = own["identity"]
        self._precisions = [(kernel["types"], kernel["precision"]) for kernel in kernels]
        self._dtypes = [tuple(DTYPES[name] for name in kernel["types"]) for kernel in kernels]

    def __repr__(self) -> str:
        return f"<falchion.Epilogue {self.name}({', '.join(self._names)})>"

    def __call__(self, a: Tensor, b: Tensor | PackedWeight, /, **inputs: Input) -> Results:
        """The expression, where `acc` is `a @ b` for `a` of `[..., k]` and `b` of `[k, n]`.

        Its inputs are given by name, as are `c`, `alpha`, `beta` and, if the spec has several, `out_dtype`. It returns
        its value and then its outputs, as a tuple if there are several. A `PackedWeight` stands for its transpose.
        `up` is the second half of `b`, and `offs` divides the rows among a batch of `b`, as in `grouped_mm`.
        `beta` needs `c`, and is 1 unless it is given.
        """
        check_tensor("a", a)
        check_dimensions("a", a, 1)
        up, offs = (None if name in self._names else inputs.pop(name, None) for name in ("up", "offs"))
        check_optional("offs", offs)
        if isinstance(b, PackedWeight):
            packing: tuple[str | None, bool] = b.packing, b.is_reordered
            shape = (*b.shape[:-2], b.shape[-1], b.shape[-2])
            if up is not None and (not isinstance(up, PackedWeight) or (up.packing, up.is_reordered) != packing):
                raise TypeError("argument `up`: it must be a PackedWeight with the packing of `b`")
            halves = b.data, None if up is None else up.data
        else:
            check_tensor("b", b)
            check_optional("up", up)
            packing, shape, halves = (None, False), tuple(b.shape), (b, up)
        if b.dim() != (2 if offs is None else 3):
            raise ValueError(f"argument `b`: it has {b.dim()} dimensions, but it must have 2, or 3 with `offs`")
        check_depth("b", shape, -2, a.shape[-1], "a")
        check_shape("up", up, b.shape)
        return self._run((a, *halves, offs, shape, *packing, ()), inputs)

    def conv(
        self,
        input: Tensor,
        weight: Tensor,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        /,
        **inputs: Input,
    ) -> Results:
        """The same where `acc` is `F.conv2d` or `F.conv3d` of these. Its rows are pixels and its columns channels."""
        check_tensor("input", input)
        check_tensor("weight", weight)
        check_dimensions("input", input, 4, 5)
        check_dimensions("weight", weight, input.dim(), input.dim())
        groups, *steps = walk(input.dim() - 2, input, weight, stride, padding, dilation, groups)
        for name in self._read:
            if isinstance(matrix := inputs.get(name), Tensor) and matrix.dim() > 0:
                inputs[name] = matrix[(None,) * (input.dim() - matrix.dim())].movedim(1, -1)
        geometry = (groups, *[size for sizes in steps for size in sizes])
        found = self._run((input, weight, None, None, weight.shape[:1], None, False, geometry), inputs)
        return found.movedim(-1, 1) if isinstance(found, Tensor) else tuple(it.movedim(-1, 1) for it in found)

    def _run(self, product: tuple[Any, ...], inputs: dict[str, Any]) -> Results:
        a, b, is_packed = product[0], product[1], product[5] is not None
        c, out_dtype = inputs.pop("c", None), inputs.pop("out_dtype", None)
        numbers = {"alpha": inputs.pop("alpha", 1.0), "beta": beta_for(c, inputs.pop("beta", None))}
        check_optional("c", c)
        for name in (*inputs, *self._names):
            if name not in self._names or name not in inputs:
                known = list(self._names)
                raise TypeError(f"argument `{name}`: the inputs of `{self.name}` are {known}; give exactly those")
        names = self.per_row + self.per_column + self.matrices
        for name in names:
            check_tensor(name, inputs[name])
        numbers.update({name: inputs[name] for name in self.scalars})
        for name, value in numbers.items():
            check_number(name, value)
        b_dtype = a.dtype if is_packed else b.dtype
        served = [types[2] for types in self._dtypes if types[0] == a.dtype and types[1] == b_dtype]
        if not served:
            raise TypeError(f"argument `a`: the spec has no kernel for {a.dtype} by {b_dtype}; add one to its `types`")
        if out_dtype is not None or any(dtype != served[0] for dtype in served):
            check_dtype("out_dtype", out_dtype, served)
        given = out_dtype or served[0], c, [inputs[name] for name in names], list(numbers.values())
        # Only the dispatcher looks at the tensors in a list.
        results = CUSTOM_MM.registered(*product, *given, self.name, self._identity)
        return results[0] if len(results) == 1 else tuple(results)


class Arguments(NamedTuple):
    """The operator's."""

    a: Tensor
    b: Tensor
    up: Tensor | None
    offs: Tensor | None
    # Of what `b` stands for. A convolution has only its columns.
    shape: Sequence[int]
    packing: str | None
    is_reordered: bool
    # For a convolution, all that `walk` gives.
    geometry: Sequence[int]
    out_dtype: torch.dtype
    c: Tensor | None
    tensors: Sequence[Tensor]
    scalars: Sequence[float]
    name: str
    identity: str

    def types(self) -> tuple[str, str, str]:
        return (
            TYPE_NAMES[self.a.dtype],
            TYPE_NAMES[(self.a if self.packing else self.b).dtype],
            TYPE_NAMES[self.out_dtype],
        )

    def epilogue(self) -> Epilogue:
        epilogue = LATEST.get((self.name, self.types()))
        if epilogue is None or epilogue._identity != self.identity:
            raise ValueError(
                f"`{self.name}` does not have this definition now; compile its spec again, or rename one of them"
            )
        return epilogue

    def rows(self) -> tuple[int, ...]:
        return (self.a.shape[0], *self.geometry[1 : self.a.dim() - 1]) if self.geometry else tuple(self.a.shape[:-1])

    def columns(self) -> int:
        return self.shape[-1] * (1 if self.up is None else 2)

    def shape_of(self, matrix: Declared) -> tuple[int, ...]:
        columns, groups = self.columns() // (1 + matrix.is_halved), tuple(self.shape[:-2])
        shapes = {None: (*self.rows(), columns), "per_row": self.rows(), "per_column": (*groups, columns)}
        return shapes.get(matrix.reduced, groups)

    def dtype_of(self, matrix: Declared) -> torch.dtype:
        return self.out_dtype if matrix.dtype is None else DTYPES[matrix.dtype]

    def matrices(self) -> dict[str, Tensor]:
        epilogue = self.epilogue()
        named = zip(epilogue.matrices, self.tensors[len(epilogue.per_row + epilogue.per_column) :], strict=True)
        return dict([*named, *([] if self.c is None else [("c", self.c)])])


def allocate(*args: Input) -> list[Tensor]:
    it = Arguments(*args)
    epilogue = it.epilogue()
    for name, matrix in it.matrices().items():
        check_dtype(name, matrix.dtype, [it.dtype_of(epilogue._read[name])])
        check_expands(name, matrix, it.shape_of(epilogue._read[name]))
    if it.offs is not None:
        check_dtype("offs", it.offs.dtype, [torch.int32])
        check_shape("offs", it.offs, it.shape[:1])
    return [it.a.new_empty(it.shape_of(own), dtype=it.dtype_of(own)) for own in epilogue._written]


def factors(it: Arguments) -> tuple[Form, dict[str, Operand | None]]:
    if it.geometry:
        (groups, *rest), rank, x, w = it.geometry, it.a.dim() - 2, it.a.shape, it.b.shape
        size, stride, padding, dilation = (rest[start : start + rank] for start in range(0, len(rest), rank))
        geometry = Geometry("fprop", x[0], x[1], w[0], x[2:], w[2:], stride, padding, size, dilation, groups)
        a = packed(it.a.movedim(1, -1), x[0] * math.prod(x[2:]), x[1])
        return Form(f"conv{rank}d", geometry), {"a": a, "b": packed(it.b.movedim(1, -1), w[0], math.prod(w[1:]))}
    described = it.packing and describe(it.packing, (*it.shape[:-2], it.shape[-1], it.shape[-2]), it.is_reordered)
    b, up = (None if own is None else as_b(own, described) if described else operand(own) for own in (it.b, it.up))
    operands = {"a": operand(as_rows(it.a)), "b": b, "up": up, "ends": per_column(it.offs)}
    return Form("gemm" if it.offs is None else "grouped_gemm", described or None), operands


def for_each_group(tensor: Tensor, groups: int, columns: int) -> Operand:
    return Operand(tensor.contiguous(), Matrix(TYPE_NAMES[tensor.dtype], 1, columns, "row", columns, groups, columns))


def lower(results: list[Tensor], *args: Input) -> Call:
    it = Arguments(*args)
    epilogue, rows, n, (form, operands) = it.epilogue(), it.rows(), it.columns(), factors(it)
    m, groups = math.prod(rows), math.prod(it.shape[:-2])
    for name, vector in zip(epilogue.per_row + epilogue.per_column, it.tensors, strict=False):
        is_per_row = name in epilogue.per_row
        check_dtype(name, vector.dtype, list(dict.fromkeys([it.out_dtype, torch.float32])))
        shapes = [rows, (*rows, 1), (m,)] if is_per_row else [(n,), (*it.shape[:-2], n)]
        check_shape(name, vector, *dict.fromkeys(shapes), ())
        along = per_row(vector) if is_per_row else per_column(vector)
        operands[f"vector:{name}"] = along if is_per_row or vector.dim() < 2 else for_each_group(vector, groups, n)
    for name, matrix in it.matrices().items():
        whole = matrix.expand(it.shape_of(epilogue._read[name]))
        operands["c" if name == "c" else f"matrix:{name}"] = (
            packed(whole, m, n) if it.geometry else operand(as_rows(whole))
        )
    # The kernel leaves the rows past the last group alone.
    if it.offs is not None:
        clear(results)
    for own, result in zip(epilogue._written, results, strict=True):
        columns = n // (1 + own.is_halved) if own.reduced in (None, "per_column") else 1
        has_rows = own.reduced in (None, "per_row")
        role = f"output:{own.name}" if own.name else "d"
        operands[role] = packed(result, m, columns) if has_rows else for_each_group(result, groups, columns)
    if "d" not in operands:
        operands["unstored"] = Operand(it.a, Matrix(TYPE_NAMES[it.out_dtype], m, n, "row", n))

    # The spec's kernels decide the precision. Where it has several for float32, the settings do.
    offered = [precision for served, precision in epilogue._precisions if served == it.types()]
    precision = next(own for own in (matmul_precision(), "full", offered[0]) if own in offered)
    alpha, beta, *values = it.scalars
    named = list(zip(epilogue.scalars, values, strict=True))
    options = Options(precision, alpha, beta, custom=it.name, scalars=named)
    return Call(operands, form, options)


CUSTOM_MM: Any = Operator(
    "custom_mm(Tensor a, Tensor b, Tensor? up, Tensor? offs, SymInt[] shape, str? packing, bool is_reordered,"
    " SymInt[] geometry, ScalarType out_dtype, Tensor? c, Tensor[] tensors, float[] scalars, str name, str identity)"
    " -> Tensor[]",
    allocate,
    lower,
    f32_precision=lambda: "full",
    is_repeatable=False,
)

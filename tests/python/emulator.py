"""Stands in for a GPU, so that all above the launch is tested without one.

Each call goes through the real library to the C interface's stand-in driver, which checks it and computes nothing. Its
result is then worked out here, in float64, from nothing but the description and the addresses that the library got.
"""

import ctypes
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import experts
import expressions
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from falchion import _gpu, _native
from falchion._description import TYPE_NAMES, Form, Geometry, Matrix, Options, Packing, Recipe

DTYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
NativeOperation, native_compress, native_pack = _native.Operation, _native.compress, _native.pack
compressed: list[Tensor] = []


class Mock(ctypes.Structure):
    """`struct mock` of driver.h."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("driver_version", "compute_capability")),
        ("memory_bytes", ctypes.c_uint64),
        *((name, ctypes.c_int) for name in ("is_stalled", "capture")),
        ("word", ctypes.c_uint64),
        *((name, ctypes.c_int) for name in ("launches", "dependent_launches", "maps", "uploads")),
        *((name, ctypes.c_int) for name in ("allocations", "events", "libraries", "graph_shares")),
        ("allocated_bytes", ctypes.c_uint64),
        ("last_stream", ctypes.c_void_p),
        ("last_kernel", ctypes.c_char * 256),
        ("last_blocks", ctypes.c_uint),
    )


def build_driver(folder: Path) -> Path:
    source, library = Path(__file__).parents[1] / "host/c_api/driver.c", folder / "libcuda.so"
    subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so", "-o", library, source], check=True
    )
    return library


def install(driver: Path, patch: pytest.MonkeyPatch) -> Mock:
    mock = Mock.in_dll(ctypes.CDLL(str(driver)), "mock")
    # The check before compressing finds no fault.
    mock.word = 2**64 - 1
    patch.setattr(_gpu, "DEVICE_TYPE", "cpu")
    patch.setattr(_gpu, "current_device", lambda: -1)
    patch.setattr(_gpu, "current_stream", lambda device: 0)
    patch.setattr(_gpu, "allocate", torch._C._dynamo.guards._empty_strided_cpu)
    patch.setattr(_native, "Operation", Operation)
    patch.setattr(_native, "compress", compress)
    patch.setattr(_native, "pack", pack)
    return mock


def view(matrix: Matrix, address: int) -> Tensor:
    dtype, shape = DTYPES[matrix.dtype], (matrix.batch_count, matrix.rows, matrix.columns)
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    lines = (matrix.leading_dimension, 1) if matrix.layout == "row" else (1, matrix.leading_dimension)
    strides = (matrix.batch_stride, *lines)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (span * dtype.itemsize)).from_address(address)
    tensor = torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)
    return tensor.conj() if matrix.is_conjugated else tensor


def widened(tensor: Tensor) -> Tensor:
    return tensor.cdouble() if tensor.is_complex() else tensor.double()


def listed(matrix: Matrix, array: int) -> list[Tensor]:
    return [
        view(matrix._replace(batch_count=1), it) for it in (ctypes.c_uint64 * matrix.batch_count).from_address(array)
    ]


def compress(device: int, stream: int, dense: Matrix, source: int, target: int) -> None:
    """The bytes hold the number of a copy."""
    native_compress(0, stream, dense, source, target)
    if dense.rows and dense.columns:
        ctypes.c_int.from_address(target).value = len(compressed)
        compressed.append(view(dense, source).clone())


def pack(recipe: Recipe, target: tuple[int, int, int] | None = None) -> tuple[str, int, int, int, bool]:
    """Likewise. A dense matrix keeps its values, and a checkpoint's are taken to be zeros."""
    facts = native_pack(recipe, target and (0, *target[1:]))
    if target and target[2]:
        _, rows, columns, count, _ = facts
        ctypes.memset(target[2], 0, _native.packed_bytes(Packing(*facts)))
        ctypes.c_int.from_address(target[2]).value = len(compressed)
        values = view(*recipe.tensors[0]) if recipe.format == "nearest" else torch.zeros(count, rows, columns)
        compressed.append(values.mT.clone())
    return facts


class Operation:
    def __init__(self, form: Form, operands: Sequence[tuple[str, Matrix]], options: Options) -> None:
        self.native = NativeOperation(form, operands, options)
        self.form, self.operands, self.options = form, operands, options

    def run(self, device: int, stream: int, addresses: Sequence[int], *workspace: int) -> int:
        need = self.native.run(0, stream, addresses, *workspace)
        pairs = zip(self.operands, addresses, strict=True)
        if not need and self.form.kind == "array_gemm":
            for a, b, d in zip(*(listed(matrix, address) for (_, matrix), address in pairs), strict=True):
                d.copy_(widened(a) @ widened(b))
        elif not need:
            operands = {role: self.read(role, matrix, address) for (role, matrix), address in pairs}
            kept = [(it, it.clone()) for it in self.unwritten(operands)]
            self.compute(operands)
            for rows, earlier in kept:
                rows.copy_(earlier)
        return need

    def unwritten(self, operands: dict[str, Tensor]) -> list[Tensor]:
        """The results' rows past a stack's last group."""
        if self.form.kind != "grouped_gemm":
            return []
        height, end = (
            operands.get("d", operands.get("unstored")).shape[1],
            max([0, *operands["ends"].flatten().tolist()]),
        )
        results = [it for role, it in operands.items() if role in ("d", "blocks:d") or role.startswith("output:")]
        return [it[0, end:] for it in results if it.shape[:2] == (1, height)]

    def read(self, role: str, matrix: Matrix, address: int) -> Tensor:
        if role == "unstored":
            return torch.empty(1, matrix.rows, matrix.columns)
        packing = self.form.details if role in ("b", "up") else None
        if self.form.kind.startswith("moe"):
            packing = dict(zip(("b", "down"), self.form.details, strict=True)).get(role)
        if (isinstance(packing, Packing) or (self.form.kind, role) == ("spgemm", "a")) and address:
            return compressed[ctypes.c_int.from_address(address).value]
        if isinstance(packing, Packing):
            return torch.empty(packing.batch_count, 0, packing.rows)
        return view(matrix, address)

    def compute(self, operands: dict[str, Tensor]) -> None:
        kind, options = self.form.kind, self.options
        for role in ("a", "b", "up", "down"):
            if (scales := operands.pop(f"blocks:{role}", None)) is not None:
                codes = operands[role]
                operands[role] = experts.values(codes, scales) if role == "a" else experts.values(codes.mT, scales).mT
        if kind in experts.OPERATIONS:
            experts.OPERATIONS[kind](operands, options)
            return
        d = operands.pop("d" if "d" in operands else "unstored")
        if kind == "dequantise":
            d.copy_(operands["b"].mT)
            return
        inputs = {role.rpartition(":")[2]: widened(tensor) for role, tensor in operands.items()}
        if (indices := operands.get("indices")) is not None:
            inputs["a"] = experts.picked(inputs["a"][0], indices.flatten())[None]
        if "up" in operands:
            inputs["b"] = torch.cat([inputs["b"], inputs.pop("up")], -1)
        product, is_written = self.multiply(inputs, d)
        if options.custom:
            inputs = {"c": 0, **inputs, **dict(options.scalars)}
            result, outputs = getattr(expressions, options.custom)(acc=product, beta=options.beta, **inputs)
            for name, values in outputs.items():
                operands[f"output:{name}"].copy_(values)
        else:
            c = options.beta * inputs["c"] if "c" in inputs and options.beta else 0
            before, after = (0, c) if options.is_residual else (c, 0)
            scale = options.alpha * inputs.get("scale_a", 1) * inputs.get("scale_b", 1)
            result = experts.activated(scale * product + before + inputs.get("bias", 0), options) + after
        if "blocks:d" in operands:
            experts.quantise(
                {"a": result.bfloat16().reshape(d.shape), "d": d, "blocks:d": operands["blocks:d"]}, options
            )
        else:
            d.copy_(torch.where(is_written, result * inputs.get("scale_d", 1), widened(d)))
        if kind in ("rank_k", "rank_2k") and self.form.details.is_hermitian and d.is_complex():
            d.diagonal(0, -2, -1).imag.zero_()

    def multiply(self, inputs: dict[str, Tensor], d: Tensor) -> tuple[Tensor, Tensor]:
        """The product, and which of D's elements get it."""
        (kind, details), a, everywhere = self.form, inputs["a"], torch.tensor(True)
        b = inputs.get("b", a)
        if kind in ("gemm", "spgemm"):
            return a @ b, everywhere
        if isinstance(details, Geometry):
            return convolve(details, a, b).reshape(d.shape), everywhere
        if kind == "grouped_k_gemm":
            group = torch.searchsorted(inputs["ends"].flatten(), torch.arange(a.shape[-1]), right=True)
            return a * (group == torch.arange(len(d))[:, None, None]) @ b, everywhere
        if kind == "grouped_gemm":
            rows = torch.arange(d.shape[1])
            group = torch.searchsorted(inputs["ends"].flatten(), rows, right=True)
            return (a @ b + inputs.pop("bias", 0))[group.clamp(max=len(b) - 1), rows], everywhere
        triangle, strictly = (torch.triu, 1) if details.fill == "upper" else (torch.tril, -1)
        mirrored = torch.adjoint if details.is_hermitian else lambda matrix: matrix.mT
        if kind in ("rank_k", "rank_2k"):
            alpha = complex(self.options.alpha)
            turn = alpha.conjugate() / alpha if details.is_hermitian and alpha.imag else 1
            second = turn * b @ mirrored(a) if kind == "rank_2k" else 0
            return a @ mirrored(b) + second, triangle(torch.ones(d.shape, dtype=torch.bool))
        if kind == "symm":
            diagonal = a.diagonal(0, -2, -1)
            a = triangle(a, strictly) + mirrored(triangle(a, strictly))
            a = a + (diagonal.real if details.is_hermitian else diagonal).diag_embed()
        else:
            a = triangle(a, strictly) + torch.eye(a.shape[-1]) if details.diagonal == "unit" else triangle(a)
        return a @ b if details.side == "left" else b @ a, everywhere


def convolve(geometry: Geometry, a: Tensor, b: Tensor) -> Tensor:
    """Its operands and its result have their channels innermost."""
    it, rank = geometry, len(geometry.input)
    axes = zip(it.input, it.filter, it.output, it.stride, it.padding, it.dilation, strict=True)
    pads = [(near, (y - 1) * stride + (taps - 1) * step + 1 - x - near) for x, taps, y, stride, near, step in axes]
    x_shape, w_shape = (it.images, *it.input, it.channels), (it.filters, *it.filter, it.channels // it.groups)
    steps = {"stride": it.stride, "dilation": it.dilation, "groups": it.groups}
    x = {"fprop": a, "wgrad": b}.get(it.conv_kind, a.new_zeros(x_shape)).reshape(x_shape).movedim(-1, 1)
    w = (a.new_zeros(w_shape) if it.conv_kind == "wgrad" else b).reshape(w_shape).movedim(-1, 1)
    x = F.pad(x, [side for pair in pads[::-1] for side in pair])
    y = getattr(F, f"conv{rank}d")(x, w, **steps).movedim(1, -1)
    if it.conv_kind == "fprop":
        return y
    dy = a.reshape(y.shape).movedim(-1, 1)
    if it.conv_kind == "wgrad":
        return getattr(torch.nn.grad, f"conv{rank}d_weight")(x, w.shape, dy, **steps).movedim(1, -1)
    dx = getattr(torch.nn.grad, f"conv{rank}d_input")(x.shape, w, dy, **steps)
    return F.pad(dx, [-side for pair in pads[::-1] for side in pair]).movedim(1, -1)

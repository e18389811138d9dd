"""Turns a checkpoint's tensors into packed bytes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from falchion import _gpu, _native
from falchion._checks import check_dimensions, check_dtype, check_on_gpu, check_strided, check_tensor
from falchion._description import TYPE_NAMES, Packing, Recipe, operand

CHANNEL, TENSOR = -1, -2
BYTE_LIKE = (torch.float8_e8m0fnu, torch.float4_e2m1fn_x2)


def pack(recipe: Recipe, **tensors: Tensor | None) -> tuple[Tensor, Packing, tuple[int, ...]]:
    """The bytes, what they are, and the weights' shape. The first tensor has the codes."""
    given = {name: matrices(name, tensor) for name, tensor in tensors.items() if tensor is not None}
    first_name, first = next(iter(given.items()))
    is_meta = all(tensor.is_meta for tensor in given.values())
    for name, tensor in given.items():
        if not is_meta:
            check_on_gpu(name, tensor, first_name, first)
    operands = [operand(tensor) for tensor in given.values()]
    recipe = recipe._replace(tensors=[(it.matrix, 0 if is_meta else it.tensor.data_ptr()) for it in operands])
    packing = Packing(*_native.pack(recipe))
    data = first.new_empty(_native.packed_bytes(packing), dtype=torch.uint8)
    if not is_meta:
        device = data.get_device()
        with torch.cuda.device(device):
            _native.pack(recipe, (device, _gpu.current_stream(device), data.data_ptr()))
    return data, packing, (*first.shape[:-2], packing.rows, packing.columns)


def matrices(name: str, tensor: Tensor) -> Tensor:
    """Checks a matrix, or a batch of them."""
    check_tensor(name, tensor)
    check_strided(name, tensor)
    check_dimensions(name, tensor, 2, 3)
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype in BYTE_LIKE:
        return tensor.view(torch.uint8)
    if tensor.dtype not in TYPE_NAMES:
        raise TypeError(f"argument `{name}`: it is {tensor.dtype}, which no checkpoint has; pass it as it was stored")
    return tensor


def count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 2**31:
        raise ValueError(f"argument `{name}`: it is {value!r}, but it must be a whole number from {least} up")
    return value


def group_code(group_size: int | str) -> int:
    if group_size in ("channel", CHANNEL):
        return CHANNEL
    return TENSOR if group_size == "tensor" else count("group_size", group_size)


def codes_in_word(bits: int) -> int:
    if bits not in (4, 8) or not isinstance(bits, int):
        raise ValueError(f"argument `bits`: it is {bits!r}, but integer weights have 4 or 8")
    return 32 // bits


def integers(
    format: str, bits: int, inputs: int, groups: int, group_size: int | None, g_idx: Tensor | None = None
) -> Recipe:
    """With no `group_size`, it is the one that gives `groups`."""
    codes_in_word(bits)
    order = None if g_idx is None else groups_of(g_idx)
    size = found_group_size(inputs, groups) if group_size is None else group_code(group_size)
    return Recipe(format, bits=bits, inputs=inputs, group_size=size, g_idx=order)


def groups_of(g_idx: Tensor) -> list[int] | None:
    """Experts have one each, and must agree."""
    check_tensor("g_idx", g_idx)
    check_dtype("g_idx", g_idx.dtype, [torch.int32, torch.int64, torch.int16])
    check_dimensions("g_idx", g_idx, 1, 2)
    if g_idx.is_meta:
        raise ValueError("argument `g_idx`: it is on meta, but its values decide the layout; pass the real one")
    rows: list[list[int]] = torch.atleast_2d(g_idx).long().clamp(-(2**31), 2**31 - 1).tolist()
    if any(row != rows[0] for row in rows):
        raise ValueError("argument `g_idx`: the experts have orders of their own; pack each alone")
    return rows[0] if g_idx.numel() else None


def found_group_size(inputs: int, groups: int) -> int:
    if groups <= 1:
        return CHANNEL
    least = -(-inputs // groups)
    if least * groups == inputs and least & (least - 1) == 0:
        return least
    sizes = range(-(-least // 32) * 32, (inputs - 1) // (groups - 1) + 1, 32)
    if len(sizes) != 1:
        problem = "several sizes give" if sizes else "no multiple of 32 gives"
        raise ValueError(f"argument `group_size`: {problem} {inputs} inputs the scales' {groups} groups; state it")
    return sizes[0]


def inputs_of(weight_shape: Tensor | Sequence[int], outputs: int) -> int:
    sides = weight_shape.flatten().tolist() if isinstance(weight_shape, Tensor) else weight_shape
    if not isinstance(sides, Sequence) or len(sides) < 2 or sides[-2] != outputs:
        raise ValueError(f"argument `weight_shape`: it is {sides!r}, but it must end with {outputs} and the inputs")
    return count("weight_shape", sides[-1], 0)


def as_columns(name: str, scale: Tensor, weight: Tensor) -> Tensor:
    """Scales for each output or each matrix, which checkpoints store with or without dimensions of 1."""
    check_tensor(name, scale)
    if scale.dim() >= weight.dim():
        return scale
    return scale.reshape(*scale.shape, *[1] * (weight.dim() - scale.dim()))

"""The forms that a layer's weights take, and how an operator's arguments carry them."""

from collections.abc import Sequence

from torch import Tensor

from falchion import _gpu
from falchion._block_scaled import BlockScaled
from falchion._checks import check_tensor
from falchion._description import Operand, Packing, operand
from falchion._packed import PackedWeight, as_b, describe

Weight = Tensor | PackedWeight | BlockScaled


def check_weight(name: str, weight: object) -> None:
    if not isinstance(weight, (PackedWeight, BlockScaled)):
        check_tensor(name, weight)


def autocast(weight: Weight) -> Weight:
    """Quantised weights have no type to cast."""
    return _gpu.autocast(weight) if isinstance(weight, Tensor) else weight


def parts(weight: Weight) -> tuple[Tensor, Tensor | None, str | None]:
    """Its elements or bytes, any block scales, and any packing."""
    if isinstance(weight, PackedWeight):
        return weight.data, None, weight.packing
    return (weight.codes, weight.scales, None) if isinstance(weight, BlockScaled) else (weight, None, None)


def tensor_in(weight: Weight) -> Tensor:
    return parts(weight)[0]


def expert_parts(name: str, weight: Weight) -> tuple[Tensor, Tensor | None, str | None]:
    """The same of a matrix for each expert."""
    check_weight(name, weight)
    if weight.dim() != 3:
        raise ValueError(f"argument `{name}`: its shape is {list(weight.shape)}, but it must be [experts, n, k]")
    if isinstance(weight, PackedWeight) and weight.is_reordered:
        raise ValueError(f"argument `{name}`: experts cannot have act-order; quantise them without it")
    return parts(weight)


def dense_b(role: str, data: Tensor | None, scales: Tensor | None) -> dict[str, Operand | None]:
    """The operands of unpacked weights as a product's B."""
    return {
        role: None if data is None else operand(data.mT),
        f"blocks:{role}": None if scales is None else operand(scales),
    }


def transposed(
    role: str, data: Tensor, scales: Tensor | None, packing: str | None, shape: Sequence[int]
) -> tuple[dict[str, Operand | None], Packing | None]:
    """The operands of those parts as a product's B, and what its packing is."""
    if packing is None:
        return dense_b(role, data, scales), None
    described = describe(packing, shape, False)
    return {role: as_b(data, described)}, described

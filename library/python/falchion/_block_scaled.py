"""8-bit floats with a scale for each block."""

from collections.abc import Sequence

import torch
from torch import Tensor

from falchion._checks import HALVES, check_dimensions, check_dtype, check_shape, check_tensor
from falchion._description import Call, Form, Operand, as_rows, operand
from falchion._operator import Operator

E4M3 = torch.float8_e4m3fn
# A block's length along the sum, and the height of a square one.
BLOCK = 128
RESULT_TYPES = (*HALVES, torch.float32, E4M3)


class BlockScaled:
    """`codes` of float8_e4m3fn, with a scale that multiplies each 128 of a row, or each 128 x 128.

    The shape of `scales` says which, and the last blocks may be short. A checkpoint's `weight` and `weight_scale_inv`
    serve as they are.
    """

    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        check_tensor("codes", codes)
        check_tensor("scales", scales)
        check_dtype("codes", codes.dtype, [E4M3])
        check_dimensions("codes", codes, 1)
        check_dtype("scales", scales.dtype, (torch.float32, *HALVES, torch.float8_e8m0fnu))
        check_shape("scales", scales, scales_shape(codes.shape, 1), scales_shape(codes.shape, BLOCK))
        self.codes, self.scales = codes, scales.float()

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Its values."""
        scales = self.scales
        if self.has_squares():
            scales = scales.repeat_interleave(BLOCK, -2)[..., : self.shape[-2], :]
        return (self.codes.float() * scales.repeat_interleave(BLOCK, -1)[..., : self.shape[-1]]).to(dtype)

    def has_squares(self) -> bool:
        return self.scales.shape[:-1] != self.codes.shape[:-1]

    def to(self, device: torch.device | str | int) -> "BlockScaled":
        """The same on another device."""
        return BlockScaled(self.codes.to(torch.device(device)), self.scales.to(torch.device(device)))

    @property
    def shape(self) -> torch.Size:
        return self.codes.shape

    @property
    def device(self) -> torch.device:
        return self.codes.device

    def dim(self) -> int:
        return self.codes.dim()

    def __repr__(self) -> str:
        return f"BlockScaled({BLOCK if self.has_squares() else 1}x{BLOCK}, {list(self.shape)}, {self.device})"


# Pickles name it, so they name what is public.
BlockScaled.__module__ = "falchion"
torch.serialization.add_safe_globals([BlockScaled])


def scales_shape(shape: Sequence[int], height: int) -> tuple[int, ...]:
    rows = [(it + height - 1) // height for it in shape[-2:-1]]
    return (*shape[:-2], *rows, (shape[-1] + BLOCK - 1) // BLOCK)


def new_scaled(like: Tensor, shape: Sequence[int], height: int = 1) -> tuple[Tensor, Tensor]:
    """Room for codes and their scales."""
    return like.new_empty(shape, dtype=E4M3), like.new_empty(scales_shape(shape, height), dtype=torch.float32)


def block_quantize(x: Tensor, block: tuple[int, int] = (1, BLOCK)) -> BlockScaled:
    """Rounds float16 or bfloat16 to blocks of `(1, 128)`, as activations have, or `(128, 128)`. It has no gradient.

    A block's scale is its largest magnitude over 448.
    """
    check_tensor("x", x)
    if block not in ((1, BLOCK), (BLOCK, BLOCK)):
        raise ValueError(f"argument `block`: it is {block!r}, but it must be (1, {BLOCK}) or ({BLOCK}, {BLOCK})")
    return BlockScaled(*BLOCK_QUANTIZE(x, block[0]))


def activations(name: str, x: Tensor | BlockScaled, out_dtype: torch.dtype | None) -> tuple[BlockScaled, torch.dtype]:
    """A product's A, and its result's type."""
    if isinstance(x, BlockScaled):
        if x.has_squares():
            raise ValueError(f"argument `{name}`: its blocks are square, but activations need a scale for each row")
    else:
        check_tensor(name, x)
        check_dtype(name, x.dtype, HALVES)
        out_dtype, x = out_dtype or x.dtype, block_quantize(x)
    check_dtype("out_dtype", out_dtype or torch.bfloat16, RESULT_TYPES)
    return x, out_dtype or torch.bfloat16


def computed_type(out_dtype: torch.dtype) -> torch.dtype:
    """That of a bias or a residual."""
    return torch.bfloat16 if out_dtype == E4M3 else out_dtype


def new_result(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor | tuple[Tensor, Tensor]:
    return new_scaled(like, shape) if dtype == E4M3 else like.new_empty(shape, dtype=dtype)


def result_operands(result: Tensor | tuple[Tensor, Tensor]) -> dict[str, Operand | None]:
    tensors = [result] if isinstance(result, Tensor) else result
    return {role: operand(as_rows(it)) for role, it in zip(("d", "blocks:d"), tensors, strict=False)}


def allocate(x: Tensor, height: int) -> tuple[Tensor, Tensor]:
    check_dtype("x", x.dtype, HALVES)
    check_dimensions("x", x, *((1,) if height == 1 else (2, 3)))
    return new_scaled(x, x.shape, height)


def lower(result: tuple[Tensor, Tensor], x: Tensor, height: int) -> Call:
    matrices = [operand(as_rows(it) if height == 1 else it) for it in (x, *result)]
    return Call(dict(zip(("a", "d", "blocks:d"), matrices, strict=True)), Form("quantise"))


BLOCK_QUANTIZE = Operator("block_quantize(Tensor x, int height) -> (Tensor, Tensor)", allocate, lower)

"""Quantises dense weights."""

from typing import Any

import torch
from torch import Tensor

from falchion import _checkpoints
from falchion._block_scaled import BLOCK, block_quantize
from falchion._checks import HALVES, check_dtype
from falchion._description import Recipe
from falchion._packed import DENSE_TYPES, packed


def quantize(
    weight: Tensor, weights: str = "u4", *, group_size: int | str | None = None, symmetric: bool = False
) -> Any:  # noqa: ANN401 - `weights` decides
    """Rounds each weight to the nearest value of a packing, or of GGUF's `"q4_0"` or `"q8_0"`, as a `PackedWeight`.

    For integers, `group_size` is a multiple of 32, `"channel"` or `"tensor"`; `"e4m3"` takes the last two. With
    `symmetric`, integers have no zero points. `"block_fp8"` gives a `BlockScaled` with blocks of 128 x 128.
    """
    check_dtype("weight", _checkpoints.matrices("weight", weight).dtype, DENSE_TYPES)
    word = str(weights).lower()
    if word == "block_fp8":
        if group_size not in (None, BLOCK):
            raise ValueError(f"argument `group_size`: block_fp8 has blocks of {BLOCK} x {BLOCK}; leave it out")
        return block_quantize(
            weight.detach().to(weight.dtype if weight.dtype in HALVES else torch.bfloat16), (BLOCK, BLOCK)
        )
    size = 0 if group_size is None else _checkpoints.group_code(group_size)
    return packed(Recipe("nearest", word, group_size=size, is_symmetric=bool(symmetric)), weight=weight)

"""Weights of 4 to 8 bits."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from falchion import _checkpoints, _native
from falchion._checkpoints import as_columns, codes_in_word, integers, matrices
from falchion._checks import HALVES, check_dimensions, check_dtype, check_shape, check_tensor
from falchion._description import Call, Form, Operand, Packing, Recipe, operand, per_column
from falchion._operator import Operator

DENSE_TYPES = (*HALVES, torch.float32)


class PackedWeight:
    """Quantised weights of the shape `[outputs, inputs]`, or `[experts, outputs, inputs]`.

    `quantize` and the `from_` functions make them, on the GPU. For experts, each tensor has a dimension more in front.
    Another release may arrange `data` differently, but reads what `to_saved`, `torch.save` and `pickle` give.
    """

    def __init__(self, data: Tensor, packing: str, shape: Sequence[int], is_reordered: bool = False) -> None:
        self.data, self.packing, self.shape, self.is_reordered = data, packing, tuple(shape), is_reordered

    @staticmethod
    def from_gptq(
        qweight: Tensor,
        qzeros: Tensor,
        scales: Tensor,
        g_idx: Tensor | None = None,
        *,
        bits: int = 4,
        group_size: int | None = None,
        checkpoint_format: str = "gptq",
    ) -> "PackedWeight":
        """GPTQ's tensors. The keywords are those of its configuration, where the format may be `"gptq_v2"`."""
        inputs, groups = (
            matrices("qweight", qweight).shape[-2] * codes_in_word(bits),
            matrices("scales", scales).shape[-2],
        )
        check_tensor("qzeros", qzeros)
        recipe = integers("gptq", bits, inputs, groups, group_size, g_idx)._replace(word=str(checkpoint_format))
        return packed(recipe, qweight=qweight, qzeros=qzeros, scales=scales)

    @staticmethod
    def from_awq(qweight: Tensor, qzeros: Tensor, scales: Tensor, *, group_size: int | None = None) -> "PackedWeight":
        """AWQ's tensors, in its GEMM version."""
        inputs, groups = matrices("qweight", qweight).shape[-2], matrices("scales", scales).shape[-2]
        check_tensor("qzeros", qzeros)
        return packed(integers("awq", 4, inputs, groups, group_size), qweight=qweight, qzeros=qzeros, scales=scales)

    @staticmethod
    def from_compressed_tensors(
        weight_packed: Tensor,
        weight_scale: Tensor,
        weight_zero_point: Tensor | None = None,
        weight_g_idx: Tensor | None = None,
        *,
        weight_shape: Tensor | Sequence[int] | None = None,
        bits: int = 4,
        group_size: int | None = None,
    ) -> "PackedWeight":
        """The tensors of `pack-quantized`. `weight_shape` is needed if the inputs do not fill whole words."""
        outputs, words = matrices("weight_packed", weight_packed).shape[-2:]
        groups = matrices("weight_scale", weight_scale).shape[-1]
        inputs = words * codes_in_word(bits) if weight_shape is None else _checkpoints.inputs_of(weight_shape, outputs)
        recipe = integers("compressed_tensors", bits, inputs, groups, group_size, weight_g_idx)
        return packed(
            recipe, weight_packed=weight_packed, weight_scale=weight_scale, weight_zero_point=weight_zero_point
        )

    @staticmethod
    def from_e4m3(weight: Tensor, weight_scale: Tensor) -> "PackedWeight":
        """8-bit floats, with a scale for each output or one for all."""
        weight_scale = as_columns("weight_scale", weight_scale, matrices("weight", weight))
        return packed(Recipe("e4m3"), weight=weight, weight_scale=weight_scale)

    @staticmethod
    def from_mxfp4(blocks: Tensor, scales: Tensor) -> "PackedWeight":
        """`blocks` has a row of bytes for each output, which may be split into its groups of 16."""
        check_tensor("blocks", blocks)
        is_split = blocks.dim() == matrices("scales", scales).dim() + 1
        return packed(Recipe("mxfp4"), blocks=blocks.flatten(-2) if is_split else blocks, scales=scales)

    @staticmethod
    def from_nvfp4(
        weight: Tensor,
        weight_scale: Tensor,
        weight_scale_2: Tensor | None = None,
        *,
        weight_global_scale: Tensor | None = None,
    ) -> "PackedWeight":
        """Give ModelOpt's `weight_scale_2`, which multiplies, or compressed-tensors' scale, which divides."""
        format, name, factor = ("nvfp4", "weight_scale_2", weight_scale_2)
        if weight_global_scale is not None:
            format, name, factor = ("compressed_nvfp4", "weight_global_scale", weight_global_scale)
        if factor is None or (weight_scale_2 is not None and weight_global_scale is not None):
            raise ValueError("argument `weight_scale_2`: give either it or `weight_global_scale`")
        check_tensor("weight_scale", weight_scale)
        factor = as_columns(name, factor, matrices("weight", weight))
        return packed(Recipe(format), weight=weight, weight_scale=weight_scale, **{name: factor})

    @staticmethod
    def from_gguf(blocks: Tensor, kind: object) -> "PackedWeight":
        """A row of bytes for each output. `kind` is a name such as `"Q4_K"`, or a `gguf.GGMLQuantizationType`."""
        check_tensor("blocks", blocks)
        return packed(Recipe("gguf", str(getattr(kind, "name", kind)).lower()), blocks=blocks)

    @staticmethod
    def from_saved(saved: Tensor) -> "PackedWeight":
        """Reads what `to_saved` gave, onto that tensor's device. It needs no GPU."""
        check_tensor("saved", saved)
        check_dtype("saved", saved.dtype, [torch.uint8])
        check_dimensions("saved", saved, 1, 3)
        on_host = host_copy("saved", saved)
        facts, data = _native.load_packed(on_host.data_ptr(), on_host.numel())
        weights, rows, columns, count, is_reordered = facts
        batch = (count,) if count != 1 or saved.dim() > 1 else ()
        return PackedWeight(tensor_of(data).to(saved.device), weights, (*batch, rows, columns), is_reordered)

    def to_saved(self) -> Tensor:
        """A CPU tensor of bytes, in a layout that every later release reads. It needs no GPU."""
        packing = describe(self.packing, self.shape, self.is_reordered)
        check_data(self.data, packing)
        on_host = host_copy("data", self.data)
        saved = tensor_of(_native.save_packed(packing, on_host.data_ptr(), on_host.nbytes))
        # The bytes do not tell a batch of one from a matrix.
        return saved.unsqueeze(0) if self.shape[:-2] == (1,) else saved

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """The weights' values. In float16 or bfloat16, they are those that a product of that type multiplies."""
        check_dtype("dtype", dtype, DENSE_TYPES)
        return DEQUANTIZE(self.data, self.packing, self.shape, self.is_reordered, dtype)

    def to(self, device: torch.device | str | int) -> "PackedWeight":
        """The same weights on another device."""
        return PackedWeight(self.data.to(torch.device(device)), self.packing, self.shape, self.is_reordered)

    @property
    def device(self) -> torch.device:
        return self.data.device

    def dim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"PackedWeight({self.packing}, {list(self.shape)}, {self.device})"

    def __getstate__(self) -> dict[str, Tensor]:
        # The empty tensor lets `map_location` choose the device.
        return {"saved": self.to_saved(), "device": self.data.new_empty(0)}

    def __setstate__(self, state: dict[str, Tensor]) -> None:
        vars(self).update(vars(PackedWeight.from_saved(state["saved"]).to(state["device"].device)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "PackedWeight":
        return PackedWeight(copy.deepcopy(self.data, memo), self.packing, self.shape, self.is_reordered)


# Pickles name it, so they name what is public.
PackedWeight.__module__ = "falchion"
torch.serialization.add_safe_globals([PackedWeight])


def packed(recipe: Recipe, **tensors: Tensor | None) -> PackedWeight:
    data, packing, shape = _checkpoints.pack(recipe, **tensors)
    return PackedWeight(data, packing.weights, shape, packing.is_reordered)


def host_copy(name: str, tensor: Tensor) -> Tensor:
    if tensor.is_meta:
        raise ValueError(f"argument `{name}`: it is on meta, but saved weights need their bytes; use a real device")
    return tensor.detach().cpu().contiguous()


def tensor_of(data: bytearray) -> Tensor:
    """Its memory is PyTorch's own, and so is aligned and can be resized."""
    return (
        torch.frombuffer(data, dtype=torch.uint8).clone() if data else torch.empty(0, dtype=torch.uint8, device="cpu")
    )


def describe(packing: str, shape: Sequence[int], is_reordered: bool) -> Packing:
    if len(shape) not in (2, 3):
        raise ValueError(f"argument `shape`: it is {list(shape)}, but packed weights have 2 or 3 dimensions")
    return Packing(packing, shape[-2], shape[-1], shape[0] if len(shape) == 3 else 1, is_reordered)


def check_data(data: Tensor, packing: Packing) -> None:
    if data.dtype != torch.uint8:
        raise TypeError(f"argument `weight`: its packed bytes were replaced by {data.dtype}; quantise those values")
    check_shape("data", data, [_native.packed_bytes(packing)])


def as_b(data: Tensor, packing: Packing) -> Operand | None:
    check_data(data, packing)
    return per_column(data)


def allocate(data: Tensor, packing: str, shape: Sequence[int], is_reordered: bool, dtype: torch.dtype) -> Tensor:
    return data.new_empty(shape, dtype=dtype)


def lower(
    result: Tensor, data: Tensor, packing: str, shape: Sequence[int], is_reordered: bool, dtype: torch.dtype
) -> Call:
    described = describe(packing, shape, is_reordered)
    return Call({"b": as_b(data, described), "d": operand(result)}, Form("dequantise", described))


DEQUANTIZE = Operator(
    "dequantize(Tensor data, str packing, SymInt[] shape, bool is_reordered, ScalarType dtype) -> Tensor",
    allocate,
    lower,
)

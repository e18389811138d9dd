"""`torch.nn.functional.conv1d` to `conv3d`, and the operator that has all three passes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from falchion import _gpu
from falchion._checks import (
    HALVES,
    check_dimensions,
    check_dtype,
    check_optional,
    check_same_dtype,
    check_shape,
    check_tensor,
)
from falchion._description import Call, Form, Geometry, packed, per_column
from falchion._operator import Context, Gradient, Operator, save_factors

Sizes = int | Sequence[int]
Steps = tuple[int, ...]

# What A, B and D are in each pass: the input, the weight or the output, or its gradient.
TENSORS = {"fprop": "xwy", "dgrad": "ywx", "wgrad": "yxw"}
PASS_OF_RESULT = {tensors[2]: conv_kind for conv_kind, tensors in TENSORS.items()}
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv1d`, in float16, bfloat16 or float32."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv2d`, in float16, bfloat16 or float32. `channels_last` tensors need no copies."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv3d`, in float16, bfloat16 or float32. `channels_last_3d` tensors need no copies."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


def for_each_axis(name: str, given: object, rank: int, least: int) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, (tuple, list)) else (given,)
    if not all(isinstance(size, (int, torch.SymInt)) for size in sizes):
        raise TypeError(f"argument `{name}`: it is {given!r}, but it must be an int or a tuple of them")
    if len(sizes) not in (1, rank) or not all(least <= size < 2**40 for size in sizes):
        raise ValueError(
            f"argument `{name}`: it is {given!r}, but it must be one size or {rank}, from {least} to 2**40"
        )
    return sizes * (rank // len(sizes))


def paddings(padding: Sizes | str, spans: Sequence[int], strides: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """The zeros before each axis, and those after it."""
    if not isinstance(padding, str) or padding == "valid":
        return (for_each_axis("padding", 0 if isinstance(padding, str) else padding, len(spans), 0),) * 2
    if padding != "same" or any(stride != 1 for stride in strides):
        raise ValueError(f"argument `padding`: it is {padding!r}, but it must be sizes, 'valid', or unstrided 'same'")
    return tuple((span - 1) // 2 for span in spans), tuple(span // 2 for span in spans)


def is_channels_last(tensor: Tensor) -> bool:
    return bool(tensor.stride(1) == 1) and bool(tensor.shape[1] > 1) and not tensor.is_contiguous()


def walk(
    rank: int, x: Tensor, weight: Tensor, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int
) -> tuple[int, Steps, Steps, Steps, Steps]:
    """The groups, and for each axis the output's size, the stride, the near padding and the dilation."""
    (groups,) = for_each_axis("groups", groups, 1, 1)
    if weight.shape[0] % groups != 0 or weight.shape[1] * groups != x.shape[1]:
        raise ValueError(
            f"argument `weight`: its shape is {list(weight.shape)}, but {groups} group(s) must share its filters"
            f" evenly, and the {x.shape[1]} channels of `input`"
        )
    strides, dilations = for_each_axis("stride", stride, rank, 1), for_each_axis("dilation", dilation, rank, 1)
    spans = [(weight.shape[2 + axis] - 1) * dilations[axis] + 1 for axis in range(rank)]
    near, far = paddings(padding, spans, strides)
    padded = [x.shape[2 + axis] + near[axis] + far[axis] for axis in range(rank)]
    if not all(0 < spans[axis] <= padded[axis] for axis in range(rank)):
        raise ValueError(f"argument `weight`: its filters span {spans}, which must fit the padded input's {padded}")
    size = tuple((padded[axis] - spans[axis]) // strides[axis] + 1 for axis in range(rank))
    return groups, size, strides, near, dilations


def convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    check_operands(rank, x, weight, bias)
    images = x if x.dim() == rank + 2 else x.unsqueeze(0)
    return run("fprop", x, weight, bias, *walk(rank, images, weight, stride, padding, dilation, groups))


def check_operands(rank: int, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_tensor("input", x)
    check_tensor("weight", weight)
    check_optional("bias", bias)
    check_dimensions("input", x, rank + 1, rank + 2)
    check_dimensions("weight", weight, rank + 2, rank + 2)


def run(
    conv_kind: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    size: Steps,
    strides: Steps,
    padding: Steps,
    dilations: Steps,
) -> Tensor:
    """A pass whose A is `x`, which may be a single image or have a single axis."""
    if x.dim() < weight.dim():
        return run(conv_kind, x.unsqueeze(0), weight, bias, groups, size, strides, padding, dilations).squeeze(0)
    if _gpu.is_autocasting():
        x, weight, bias = _gpu.autocast(x), _gpu.autocast(weight), _gpu.autocast(bias)
    if len(size) == 1:
        steps = (1, *strides), (0, *padding), (1, *dilations)
        return CONV(x.unsqueeze(2), weight.unsqueeze(2), groups, bias, conv_kind, (1, *size), False, *steps).squeeze(2)
    channels_last = is_channels_last(x) or is_channels_last(weight)
    return CONV(x, weight, groups, bias, conv_kind, size, channels_last, strides, padding, dilations)


def allocate(
    a: Tensor,
    b: Tensor,
    groups: int,
    bias: Tensor | None,
    conv_kind: str,
    size: Sequence[int],
    channels_last: bool,
    *steps: Sequence[int],
) -> Tensor:
    check_dtype("input", a.dtype, (*HALVES, torch.float32))
    check_same_dtype("weight", b, a.dtype, "input")
    check_same_dtype("bias", bias, a.dtype, "input")
    if conv_kind == "wgrad":
        outer = a.shape[1], b.shape[1] // groups
    else:
        outer = a.shape[0], b.shape[0] if conv_kind == "fprop" else b.shape[1] * groups
    check_shape("bias", bias, outer[1:])
    memory_format = CHANNELS_LAST[a.dim()] if channels_last else torch.contiguous_format
    return torch.empty((*outer, *size), dtype=a.dtype, device=a.device, memory_format=memory_format)


def lower(
    result: Tensor,
    a: Tensor,
    b: Tensor,
    groups: int,
    bias: Tensor | None,
    conv_kind: str,
    size: Sequence[int],
    channels_last: bool,
    *steps: Sequence[int],
) -> Call:
    staged = None
    if not result.movedim(1, -1).is_contiguous():
        staged = torch.empty_like(result, memory_format=CHANNELS_LAST[result.dim()])
    tensors = dict(zip(TENSORS[conv_kind], (a, b, result if staged is None else staged), strict=True))
    x, w, y = (tensors[name].shape for name in "xwy")
    stride, padding, dilation = steps
    geometry = Geometry(conv_kind, x[0], x[1], w[0], x[2:], w[2:], stride, padding, y[2:], dilation, groups)

    matrices = []
    for name, tensor in tensors.items():
        inner = tensor.movedim(1, -1)
        split = 1 if name == "w" else -1
        matrices.append(packed(inner, math.prod(inner.shape[:split]), math.prod(inner.shape[split:])))
    operands = {"a": matrices[0], "b": matrices[1], "bias": per_column(bias), "d": matrices[2]}
    return Call(operands, Form(f"conv{len(size)}d", geometry), staged=staged)


def save(ctx: Context, inputs: Sequence[Any], output: Tensor) -> None:
    a, b, ctx.groups, _, ctx.conv_kind, _, _, *ctx.steps = inputs
    save_factors(ctx, inputs, output)
    ctx.layouts = [(tuple(tensor.shape[2:]), is_channels_last(tensor)) for tensor in (a, b)]


def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Each of the three passes is linear in both inputs, and its gradients are the other two."""
    names = TENSORS[ctx.conv_kind]
    tensors = dict(zip(names, (*ctx.saved_tensors, grad), strict=True))
    grads: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    for position in range(2):
        if ctx.needs_input_grad[position]:
            conv_kind = PASS_OF_RESULT[names[position]]
            a, b = (tensors[name] for name in TENSORS[conv_kind][:2])
            grads[position] = CONV(a, b, ctx.groups, None, conv_kind, *ctx.layouts[position], *map(tuple, ctx.steps))
    if ctx.needs_input_grad[3]:
        grads[3] = grad.sum([0, *range(2, grad.dim())])
    return tuple(grads)


CONV = Operator(
    "convolution(Tensor input, Tensor weight, int groups, Tensor? bias, str conv_kind, SymInt[] size,"
    " bool channels_last, SymInt[] stride, SymInt[] padding, SymInt[] dilation) -> Tensor",
    allocate,
    lower,
    gradient=Gradient(save, backward),
    f32_precision=_gpu.conv_precision,
)

"""What the emulator makes of block scales, gates and layers of experts. Each operand is a batch of matrices."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from falchion._description import Options

Operands = dict[str, Tensor]
FUNCTIONS = {
    None: lambda z: z,
    "relu": F.relu,
    "silu": F.silu,
    "gelu": functools.partial(F.gelu, approximate="tanh"),
    "gelu_erf": F.gelu,
}


def activated(x: Tensor, options: Options) -> Tensor:
    up = 1
    if options.gate:
        x, up = (x[..., 0::2], x[..., 1::2]) if options.gate == "adjacent" else x.tensor_split(2, -1)
    return FUNCTIONS[options.activation](x) * up


def spread(scales: Tensor, like: Tensor) -> Tensor:
    rows, columns = (torch.arange(size) for size in like.shape[1:])
    return scales[:, rows if scales.shape[1] == len(rows) else rows // 128][..., columns // 128]


def values(codes: Tensor, scales: Tensor) -> Tensor:
    return codes.double() * spread(scales, codes)


def quantise(operands: Operands, options: Options) -> None:
    x, scales = operands["a"].float(), operands["blocks:d"]
    height = 1 if scales.shape[1] == x.shape[1] else 128
    scales.copy_(F.max_pool2d(F.pad(x.abs(), (0, -x.shape[2] % 128, 0, -x.shape[1] % height)), (height, 128)) / 448)
    operands["d"].copy_((x / spread(scales, x)).nan_to_num().clamp(-448, 448))


def picked(rows: Tensor, indices: Tensor) -> Tensor:
    """Those that are not there are zeros."""
    is_there = (indices >= 0) & (indices < len(rows))
    return F.pad(rows, (0, 0, 0, 1))[torch.where(is_there, indices, len(rows))]


def route(operands: Operands, options: Options) -> None:
    ids, experts = operands["ids"].flatten(), operands["ends"].numel()
    ids, order = torch.where((ids >= 0) & (ids < experts), ids, experts).sort(stable=True)
    operands["ends"].copy_(torch.searchsorted(ids, torch.arange(experts), right=True))
    operands["indices"].copy_(torch.where(ids < experts, order // operands["ids"].shape[2], -1))
    places = torch.where(ids < experts, torch.arange(len(ids)), -1)[order.argsort()]
    operands["places"].copy_(places.view(operands["ids"].shape))


def combine(operands: Operands, options: Options) -> None:
    terms = picked(operands["a"][0].double(), operands["places"][0])
    operands["d"].copy_((terms * operands.get("weights", torch.ones(1, 1, 1))[0, ..., None]).sum(1))


def layer(ids: Tensor, inputs: Operands, options: Options) -> Tensor:
    each = activated(inputs["a"] @ inputs["b"] + inputs.get("bias", 0), options) @ inputs["down"]
    shares = (inputs["weights"] * (ids == torch.arange(len(each))[:, None, None])).sum(-1, keepdim=True)
    return (shares * (each + inputs.get("down_bias", 0))).sum(0)


ROLES = {
    "x": "a",
    "topk_weights": "weights",
    "gate_up": "b",
    "down": "down",
    "gate_up_bias": "bias",
    "down_bias": "down_bias",
}


def inputs_of(operands: Operands) -> Operands:
    return {role: operands[role].double() for role in ROLES.values() if role in operands}


def moe(operands: Operands, options: Options) -> None:
    operands["d"].copy_(layer(operands["ids"], inputs_of(operands), options))


def moe_gradient(operands: Operands, options: Options) -> None:
    """An operator's kernel runs beneath autograd, which is turned on again for this."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        inputs = {role: tensor.requires_grad_() for role, tensor in inputs_of(operands).items()}
        layer(operands["ids"], inputs, options).backward(operands["dy"][0].double())
    for name, role in ROLES.items():
        if (room := operands.get(f"output:{name}")) is not None:
            room.copy_(inputs[role].grad.mT if role in ("b", "down") else inputs[role].grad)


OPERATIONS = {it.__name__: it for it in (quantise, route, combine, moe, moe_gradient)}

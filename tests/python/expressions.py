"""The epilogues of the tests, the manual and the example specs, in PyTorch. Each gives D and its outputs."""

import torch
import torch.nn.functional as F
from torch import Tensor

Results = tuple[Tensor, dict[str, Tensor]]


def scaled_tanh(acc: Tensor, c: Tensor, beta: float, gain: Tensor, shift: Tensor, limit: float, **_: object) -> Results:
    return limit * ((gain * acc + shift) / limit).tanh() + beta * c, {}


def twice(acc: Tensor, **_: object) -> Results:
    return 2 * acc, {}


def rotary(acc: Tensor, position: Tensor, frequency: Tensor, **_: object) -> Results:
    x, y = acc.unflatten(-1, (-1, 2, 64)).unbind(-2)
    angle = (position * frequency).unflatten(-1, (-1, 2, 64))[..., 0, :]
    return torch.stack([x * angle.cos() - y * angle.sin(), y * angle.cos() + x * angle.sin()], -2).flatten(-3), {}


def add_and_measure(acc: Tensor, stream: Tensor, **_: object) -> Results:
    return acc + stream, {"squares": (acc + stream).square().sum(-1, keepdim=True)}


def gelu_forward(acc: Tensor, bias: Tensor, **_: object) -> Results:
    return F.gelu(acc + bias), {"before": acc + bias}


def gelu_backward(acc: Tensor, before: Tensor, **_: object) -> Results:
    gradient = torch.ops.aten.gelu_backward(acc, before)
    return gradient, {"bias_gradient": gradient.sum(-2, keepdim=True)}


def logsumexp(acc: Tensor, **_: object) -> Results:
    return acc, {"total": acc.logsumexp(-1, keepdim=True)}


def clamped_gate(acc: Tensor, bias: Tensor, limit: float, **_: object) -> Results:
    gate, up = (acc + bias)[..., 0::2].clamp(max=limit), (acc + bias)[..., 1::2].clamp(-limit, limit)
    return gate * (1.702 * gate).sigmoid() * (up + 1), {}


def with_fp8_copy(acc: Tensor, scale: Tensor, **_: object) -> Results:
    return acc, {"copy": (acc * scale).clamp(-448, 448), "amax": acc.abs().amax((-2, -1), keepdim=True)}


def causal_cap(acc: Tensor, limit: float, **_: object) -> Results:
    return (limit * (acc / limit).tanh()).where(torch.ones_like(acc, dtype=torch.bool).tril(), -1e30), {}


def wide_residual(acc: Tensor, c: Tensor, **_: object) -> Results:
    return acc + c, {"stream": acc + c}


def squared_gate(acc: Tensor, **_: object) -> Results:
    gate, up = acc.chunk(2, -1)
    return gate.relu().square() * up, {"peak": up.abs().amax(-1, keepdim=True)}

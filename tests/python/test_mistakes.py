"""A mistake is a `ValueError` or a `TypeError` that names the argument."""

from collections.abc import Callable

import pytest
import torch
from torch import Tensor

import falchion
from falchion import compress, conv2d, grouped_mm, int_mm, linear, matmul, scaled_mm, sparse_linear, sparse_mm

E4M3 = torch.float8_e4m3fn
# Each gets a function that makes float32 tensors of a shape.
MISTAKES = [
    (TypeError, "a", lambda t: matmul([[1.0]], t(1, 1))),
    (TypeError, "a", lambda t: matmul(t(2, 2).long(), t(2, 2).long())),
    (TypeError, "a", lambda t: matmul(t(2, 2).to_sparse_csr(), t(2, 2))),
    (TypeError, "a", lambda t: matmul(torch.nested.nested_tensor([t(2, 2)]), t(2, 2))),
    (TypeError, "b", lambda t: matmul(t(2, 2), t(2, 2).half())),
    (TypeError, "b", lambda t: matmul(t(2, 2), t(2, 2).to_sparse())),
    (ValueError, "a", lambda t: matmul(t(), t(2))),
    (ValueError, "b", lambda t: matmul(t(2, 3), t(2, 3))),
    (ValueError, "b", lambda t: matmul(t(2, 4, 4), t(3, 4, 4))),
    (ValueError, "b", lambda t: matmul(t(2, 2), t(2, 2).to("meta"))),
    (TypeError, "out", lambda t: matmul(t(2, 2), t(2, 2), out=3)),
    (TypeError, "out", lambda t: matmul(t(2, 2), t(2, 2), out=t(2, 2).half())),
    (ValueError, "out", lambda t: matmul(t(2, 2), t(2, 2), out=t(4))),
    (ValueError, "out", lambda t: matmul(t(2, 2), t(2, 2), out=t(2, 2).to("meta"))),
    (ValueError, "out", lambda t: matmul(t(2, 2).requires_grad_(), t(2, 2), out=t(2, 2))),
    (ValueError, "out", lambda t: linear(t(2, 2).requires_grad_(), t(2, 2), activation="relu", out=t(2, 2))),
    (TypeError, "weight", lambda t: linear(t(2, 3), None)),
    (TypeError, "bias", lambda t: linear(t(2, 3), t(4, 3), 1.0)),
    (TypeError, "bias", lambda t: linear(t(2, 3), t(4, 3), t(4).half())),
    (TypeError, "residual", lambda t: linear(t(2, 3), t(4, 3), residual=t(2, 4).double(), activation="gelu")),
    (ValueError, "weight", lambda t: linear(t(2, 3), t(3, 4))),
    (ValueError, "weight", lambda t: linear(t(2, 3), t(1, 4, 3))),
    (ValueError, "bias", lambda t: linear(t(2, 3), t(4, 3), t(3))),
    (ValueError, "bias", lambda t: linear(t(2, 3), t(4, 3), t(3, 4))),
    (ValueError, "residual", lambda t: linear(t(2, 3), t(4, 3), residual=t(5, 2, 4))),
    (ValueError, "activation", lambda t: linear(t(2, 3), t(4, 3), activation="swish")),
    (ValueError, "activation", lambda t: linear(t(2, 3), t(4, 3), activation=torch.relu)),
    (TypeError, "a", lambda t: scaled_mm(t(2, 2), t(2, 2), t(), t())),
    (TypeError, "scale_a", lambda t: scaled_mm(t(2, 2).to(E4M3), t(2, 2).to(E4M3), 1.0, t())),
    (ValueError, "scale_b", lambda t: scaled_mm(t(2, 2).to(E4M3), t(2, 2).to(E4M3), t(), t(2, 1))),
    (TypeError, "out_dtype", lambda t: scaled_mm(t(2, 2).to(E4M3), t(2, 2).to(E4M3), t(), t(), out_dtype="bf16")),
    (TypeError, "b", lambda t: int_mm(t(2, 2).char(), t(2, 2))),
    (TypeError, "offs", lambda t: grouped_mm(t(4, 8).half(), t(2, 8, 8).half())),
    (TypeError, "offs", lambda t: grouped_mm(t(4, 8).half(), t(2, 8, 8).half(), offs=t(2).long())),
    (ValueError, "offs", lambda t: grouped_mm(t(4, 8).half(), t(2, 8, 8).half(), offs=t(3).int())),
    (ValueError, "bias", lambda t: grouped_mm(t(4, 8).half(), t(8, 8).half(), offs=t(2).int(), bias=t(8).half())),
    (TypeError, "indices", lambda t: grouped_mm(t(4, 8).half(), t(2, 8, 8).half(), offs=t(2).int(), indices=t(4))),
    (ValueError, "activation", lambda t: grouped_mm(t(4, 8).half(), t(2, 8, 8).half(), offs=t(2).int(), gate="halves")),
    (ValueError, "scales", lambda t: falchion.BlockScaled(t(200, 200).to(E4M3), t(2, 1))),
    (TypeError, "codes", lambda t: falchion.BlockScaled(t(2, 2), t(1, 1))),
    (TypeError, "x", lambda t: falchion.block_quantize(t(2, 2))),
    (ValueError, "block", lambda t: falchion.block_quantize(t(2, 2).half(), (1, 32))),
    (TypeError, "weight", lambda t: falchion.scaled_linear(t(2, 2).half(), t(2, 2).to(E4M3))),
    (ValueError, "scale_b", lambda t: scaled_mm(t(2, 256).to(E4M3), t(256, 4).to(E4M3), t(2, 2), t(1, 4))),
    (ValueError, "gate_up", lambda t: falchion.moe(t(1, 8), t(2, 8, 8), t(2, 8, 8), t(1, 1).int(), t(1, 1))),
    (TypeError, "topk_ids", lambda t: falchion.moe(t(1, 8), t(2, 16, 8), t(2, 8, 8), t(1, 1), t(1, 1))),
    (TypeError, "x", lambda t: falchion.moe(t(1, 8), t(2, 16, 8), t(2, 8, 8), t(1, 1).int(), t(1, 1))),
    (ValueError, "experts", lambda t: falchion.moe_route(t(1, 1).int(), 5000)),
    (ValueError, "topk_weights", lambda t: falchion.moe_combine(t(2, 8).half(), t(1, 2).int(), t(2, 1))),
    (TypeError, "input", lambda t: conv2d(t(1, 2, 4, 4).double(), t(2, 2, 1, 1).double())),
    (ValueError, "input", lambda t: conv2d(t(4, 4), t(2, 2, 1, 1))),
    (ValueError, "weight", lambda t: conv2d(t(1, 2, 4, 4), t(2, 3, 1, 1))),
    (ValueError, "weight", lambda t: conv2d(t(1, 2, 4, 4), t(2, 2, 5, 1))),
    (ValueError, "bias", lambda t: conv2d(t(1, 2, 4, 4), t(2, 2, 1, 1), t(3))),
    (ValueError, "stride", lambda t: conv2d(t(1, 2, 4, 4), t(2, 2, 1, 1), stride=0)),
    (TypeError, "dilation", lambda t: conv2d(t(1, 2, 4, 4), t(2, 2, 1, 1), dilation=1.5)),
    (ValueError, "padding", lambda t: conv2d(t(1, 2, 4, 4), t(2, 2, 1, 1), padding=(1, 1, 1))),
    (ValueError, "padding", lambda t: conv2d(t(1, 2, 4, 4), t(2, 2, 1, 1), padding="same", stride=2)),
    (ValueError, "groups", lambda t: conv2d(t(1, 2, 4, 4), t(2, 2, 1, 1), groups=0)),
    (TypeError, "dense", lambda t: compress(t(4, 4))),
    (TypeError, "a", lambda t: sparse_mm(t(4, 4).half(), t(4, 4).half())),
    (ValueError, "x", lambda t: sparse_linear(t(4, 5).half(), compress(t(4, 4).half()))),
    (TypeError, "a", lambda t: falchion.syrk(t(4, 4).half())),
    (TypeError, "alpha", lambda t: falchion.syrk(t(4, 4), alpha=t())),
    (ValueError, "a", lambda t: falchion.trmm(t(4, 3), t(3, 3))),
    (ValueError, "b", lambda t: falchion.symm(t(4, 4), t(4, 3), left=False)),
    (ValueError, "count", lambda t: falchion.set_max_sms(0)),
    (TypeError, "count", lambda t: falchion.set_max_sms(0.5)),
    (TypeError, "is_allowed", lambda t: falchion.allow_bf16x6("no")),
    (TypeError, "model", lambda t: falchion.convert(t(1))),
]


@pytest.mark.filterwarnings("ignore:.*(beta|prototype)")
@pytest.mark.parametrize(("error", "name", "call"), MISTAKES)
def test_the_argument_is_named(device: str, error: type[Exception], name: str, call: Callable) -> None:
    with pytest.raises(error, match=f"^argument `{name}`: "):
        call(lambda *shape: torch.zeros(shape, device=device))


@pytest.mark.parametrize(
    "call",
    [
        lambda t: matmul(t, t),
        lambda t: matmul(t[:0], t),
        lambda t: falchion.nn.Linear(4, 4)(t),
        lambda t: falchion.conv1d(t, t[..., None]),
        lambda t: falchion.syrk(t),
        lambda t: compress(t.half()),
        lambda t: torch.ops.falchion.matmul(t, t),
        torch.compile(lambda t: linear(t, t), fullgraph=True, backend="aot_eager"),
    ],
)
def test_a_cpu_tensor_is_refused(call: Callable[[Tensor], Tensor]) -> None:
    with pytest.raises(ValueError, match="it is on cpu, but falchion needs an NVIDIA GPU"):
        call(torch.zeros(4, 4))


@pytest.mark.gpu
def test_a_cpu_bias_is_refused_after_a_good_call() -> None:
    x = torch.zeros(4, 4, device="cuda")
    linear(x, x, x[0])
    with pytest.raises(ValueError, match="`bias`: it is on cpu"):
        linear(x, x, x[0].cpu())


def test_freed_storage_is_refused(device: str) -> None:
    x, weight = torch.zeros(4, 4, device=device), torch.zeros(4, 4, device=device)
    linear(x, weight)
    weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="its storage was freed"):
        linear(x, weight)

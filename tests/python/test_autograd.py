"""Gradients, their gradients, and where they are computed."""

import functools
from collections.abc import Callable

import pytest
import torch
from torch import Tensor
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import falchion


def leaves(device: str, *shapes: tuple[int, ...], dtype: torch.dtype = torch.float64) -> list[Tensor]:
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(
    "shapes",
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((4, 3), (3, 2)),
        ((4, 3), (2, 3, 2)),
        ((2, 1, 2, 3), (2, 3, 2)),
    ],
    ids=str,
)
def test_gradcheck_matmul(device: str, shapes: tuple[tuple[int, ...], ...]) -> None:
    assert gradcheck(falchion.matmul, leaves(device, *shapes))
    assert gradgradcheck(falchion.matmul, leaves(device, *shapes))


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "gelu_tanh", "silu"])
def test_gradcheck_linear(device: str, activation: str | None) -> None:
    def layer(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
        return falchion.linear(x, weight, bias, activation=activation, residual=residual)

    inputs = leaves(device, (2, 2, 3), (4, 3), (4,), (2, 4))
    assert gradcheck(layer, inputs)
    assert gradgradcheck(layer, inputs)
    assert gradcheck(functools.partial(layer, *(tensor.detach() for tensor in inputs[:3])), inputs[3:])


@pytest.mark.parametrize("code", [1, 2, 3])
def test_gradcheck_a_fused_activation(device: str, code: int) -> None:
    def layer(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
        return torch.ops.falchion.linear(x, weight, code, bias, residual)

    assert gradcheck(layer, leaves(device, (2, 3), (4, 3), (4,), (2, 4)))


def test_a_frozen_layer_keeps_no_input(device: str) -> None:
    (x, weight), saved = leaves(device, (5, 3), (4, 3)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.shape), lambda _: weight):
        falchion.linear(x, weight.detach())
        falchion.matmul(x, weight.detach().T)
    assert saved == [(4, 3), (3, 4)]


def test_a_gradient_has_its_inputs_layout(device: str) -> None:
    x, weight = leaves(device, (2, 5, 3), (4, 3))
    assert torch.autograd.grad(falchion.matmul(x, weight.T).sum(), weight)[0].is_contiguous()


def test_a_result_may_be_changed_in_place_and_checkpointed(device: str) -> None:
    def layer(linear: Callable[..., Tensor], x: Tensor, weight: Tensor) -> Tensor:
        return linear(x, weight).relu_()

    inputs = leaves(device, (2, 5, 3), (4, 3))
    found = checkpoint(layer, falchion.linear, *inputs, use_reentrant=False)
    wanted = layer(torch.nn.functional.linear, *inputs)
    torch.testing.assert_close(*(torch.autograd.grad(it.sum(), inputs) for it in (found, wanted)))


def test_no_derivative_is_dropped_in_silence(device: str) -> None:
    a, b = leaves(device, (3, 3), (3, 3))
    with pytest.raises(NotImplementedError, match="has no gradient"):
        falchion.symm(a, b).sum().backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        falchion.matmul(forward_ad.make_dual(a.detach(), b.detach()), b.detach())
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(falchion.matmul, (a, b), (a, b))


def train(device: str) -> None:
    x, weight, bias, filters = leaves(device, (2, 8, 8, 8), (8, 8), (8,), (8, 8, 3, 3), dtype=torch.bfloat16)
    y = falchion.linear(falchion.conv2d(x, filters, bias, padding=1), weight, bias, activation="silu")
    falchion.matmul(y, x).sum().backward()


def test_a_mode_sees_every_product_as_falchions(device: str) -> None:
    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, op: Callable, types: object, args: tuple, kwargs: dict | None = None) -> object:
            seen.append(str(op).removesuffix(".default"))
            return op(*args, **(kwargs or {}))

    with Watcher():
        train(device)
    products = sorted(
        name for name in seen if any(word in name for word in ("mm", "matmul", "linear", "conv", "outer"))
    )
    wanted = ["convolution"] * 3 + ["linear"] + ["matmul"] * 4 + ["outer_sum"]
    assert products == [f"falchion.{name}" for name in wanted]


@pytest.mark.gpu
def test_the_gpu_runs_no_other_librarys_product() -> None:
    with torch.profiler.profile() as profile:
        train("cuda")
        torch.cuda.synchronize()
    names = [event.name for event in profile.events()]
    assert not [name for name in names if name.startswith("aten::") and ("mm" in name or "conv" in name)]
    assert sum(name.startswith("gemm_sm") for name in names) == 6, names
    assert sum(name.startswith(("conv2d_fprop_sm", "conv2d_dgrad_sm", "conv2d_wgrad_sm")) for name in names) == 3, names

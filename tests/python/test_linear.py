"""Activations, `out`, precision and what a repeated call may assume."""

import functools
from collections.abc import Callable

import emulator
import pytest
import torch
import torch.nn.functional as F
from reference import FLOATS, assert_agrees, assert_exact, integers
from torch import Tensor

import falchion

ACTIVATIONS = {
    "relu": F.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
}


def layer(device: str, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """x, weight, bias and residual."""
    return [integers(*shape, dtype=dtype, device=device) for shape in ((2, 5, 16), (24, 16), (24,), (2, 5, 24))]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_activation_comes_after_the_bias_and_before_the_residual(
    device: str, name: str, dtype: torch.dtype
) -> None:
    x, weight, bias, residual = layer(device, dtype)
    wanted = ACTIVATIONS[name](F.linear(x.double() / 4, weight.double(), bias.double())) + residual
    # The two forms of GELU differ by up to 5e-4.
    allowed = max(4 * torch.finfo(dtype).eps, 1e-5)
    for is_training in (False, True):
        found = falchion.linear(x / 4, weight.requires_grad_(is_training), bias, activation=name, residual=residual)
        torch.testing.assert_close(found.double(), wanted, rtol=allowed, atol=allowed)


def test_a_weight_may_be_a_vector(device: str) -> None:
    x, weight, bias, _ = layer(device)
    assert_agrees(falchion.linear, lambda x, weight, bias: x @ weight + bias, [x, weight[0], bias[0]])


def test_a_repeated_call_uses_its_own_tensors(device: str) -> None:
    square = integers(16, 16, dtype=torch.bfloat16, device=device)
    memory = integers(3, 257, dtype=torch.bfloat16, device=device)
    # The same tensor twice, then others of its shape at each alignment, and one that has to be copied.
    others = [row[:256].view(16, 16) for row in memory] + [memory.flatten()[:512:2].view(16, 16)] * 2
    for a in (square, *others):
        assert_exact(falchion.matmul(a, square), a.double() @ square.double(), a.dtype)


def test_a_lazily_negated_tensor_has_its_sign(device: str) -> None:
    x, weight, *_ = layer(device)
    assert torch.equal(falchion.linear(x._neg_view(), weight), -falchion.linear(x, weight))


@pytest.mark.parametrize(
    "make_out",
    [torch.empty_like, lambda it: it.new_empty(0), lambda it: it.new_empty(2, 5, 30)[..., :24], lambda it: it],
    ids=["contiguous", "empty", "strided", "the residual"],
)
def test_out_gets_the_result(device: str, make_out: Callable[[Tensor], Tensor]) -> None:
    for activation in (None, None, "relu", "gelu"):
        x, weight, bias, residual = layer(device)
        wanted, out = falchion.linear(x, weight, bias, activation=activation, residual=residual), make_out(residual)
        version = out._version
        assert falchion.linear(x, weight, bias, activation=activation, residual=residual, out=out) is out
        assert torch.equal(out, wanted)
        assert out._version > version


def test_out_may_overlap_an_input(device: str) -> None:
    a, b = integers(2, 600, 600, dtype=torch.float32, device=device)
    wanted = a.double() @ b.double()
    assert_exact(falchion.matmul(a, b, out=a), wanted, a.dtype)


def test_autocast_chooses_the_type(device: str) -> None:
    x, weight, bias, residual = layer(device)
    image, filters = x.view(1, 2, 5, 16), weight.view(12, 2, 4, 4)
    with torch.autocast(device, torch.bfloat16):
        assert_exact(falchion.linear(x.half(), weight, bias), F.linear(x, weight, bias), torch.bfloat16)
        assert_exact(falchion.matmul(x, weight.T), x @ weight.T, torch.bfloat16)
        assert_exact(falchion.conv2d(image, filters), F.conv2d(image, filters), torch.bfloat16)
        assert_exact(falchion.linear(x, weight, residual=residual / 3), F.linear(x, weight) + residual / 3, x.dtype)
        assert falchion.linear(x.double(), weight.double()).dtype == torch.float64
        falchion.linear(x, weight.requires_grad_()).sum().backward()
    assert_exact(weight.grad, x.sum((0, 1)).expand_as(weight), torch.float32)


def test_pytorchs_settings_choose_tf32_kernels(emulated: emulator.Mock, request: pytest.FixtureRequest) -> None:
    x, weight, *_ = layer("cpu")
    falchion.linear(x, weight)
    assert b"tf32" not in emulated.last_kernel
    request.getfixturevalue("tf32")
    falchion.linear(x, weight)
    assert b"tf32" in emulated.last_kernel
    for allowed in (True, False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            falchion.conv1d(torch.ones(2, 64, 300), torch.ones(64, 64, 3))
        assert (b"tf32" in emulated.last_kernel) == allowed


@pytest.mark.gpu
def test_bf16x6_keeps_every_bit(bf16x6: None) -> None:
    a, identity = torch.randn(2048, 2048, device="cuda"), torch.eye(2048, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        assert torch.equal(falchion.matmul(a, identity), a)
    assert any("bf16x6" in event.name for event in profile.events())


def test_bf16x6_is_only_for_large_products(emulated: emulator.Mock, bf16x6: None) -> None:
    for side in (2048, 16):
        falchion.matmul(torch.ones(side, side), torch.ones(side, side))
        assert (b"bf16x6" in emulated.last_kernel) == (side > 16)


@pytest.mark.gpu
def test_float32_is_rounded_only_if_pytorch_allows_it(request: pytest.FixtureRequest) -> None:
    a, identity = torch.full((64, 64), 1 + 2**-20, device="cuda"), torch.eye(64, device="cuda")
    assert torch.equal(falchion.matmul(a, identity), a)
    request.getfixturevalue("tf32")
    assert torch.equal(falchion.matmul(a, identity), torch.ones_like(a))


def test_the_library_allocates_no_workspace(emulated: emulator.Mock) -> None:
    # Together they outgrow the workspace that any earlier test has left.
    x, weight = torch.ones(2, 8, 1_100_001, dtype=torch.bfloat16)
    falchion.linear(x[:, :32].contiguous(), weight[:, :32].contiguous())
    allocated, launches = emulated.allocated_bytes, emulated.launches
    falchion.linear(x, weight)
    assert emulated.launches - launches >= 2, "unaligned rows are repacked"
    assert emulated.allocated_bytes == allocated

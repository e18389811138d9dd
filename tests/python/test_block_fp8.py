"""fp8 with block scales: its products, its layers and its checkpoints."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import falchion
from falchion import BlockScaled, _runner, block_quantize, scaled_linear
from falchion.nn import GatedMLP, ScaledLinear

E4M3, BF16 = torch.float8_e4m3fn, torch.bfloat16


def uneven(*shape: int, device: str, dtype: torch.dtype = BF16) -> Tensor:
    """Its blocks differ in size, so that a wrong scale shows."""
    rows, columns = (2.0 ** (torch.arange(it, device=device) // 128 % 3) for it in shape[-2:])
    return (torch.randn(shape, device=device) * rows[:, None] * columns / 8).to(dtype)


def assert_near(found: Tensor, wanted: Tensor, tolerance: float = 1e-2) -> None:
    assert found.shape == wanted.shape
    assert (found.double() - wanted).abs().max() <= tolerance * wanted.abs().max()


def exact(it: BlockScaled) -> Tensor:
    return it.dequantize().double()


@pytest.mark.parametrize("block", [(1, 128), (128, 128)])
@pytest.mark.parametrize("shape", [(5, 300), (2, 130, 129)])
def test_quantising_keeps_three_bits(device: str, block: tuple[int, int], shape: tuple[int, ...]) -> None:
    x = uneven(*shape, device=device)
    for _ in range(2):
        scaled = block_quantize(x, block)
        assert scaled.scales.shape == (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // 128))
        assert scaled.codes.float().abs().max() == 448
        torch.testing.assert_close(scaled.dequantize(), x.float(), rtol=2**-4, atol=1e-4)


@pytest.mark.parametrize("k", [96, 400])
@pytest.mark.parametrize("block", [(1, 128), (128, 128)])
@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32])
def test_scaled_mm_takes_block_scales(device: str, k: int, block: tuple[int, int], dtype: torch.dtype) -> None:
    x, w = block_quantize(uneven(33, k, device=device)), block_quantize(uneven(272, k, device=device), block)
    bias = torch.randn(272, device=device).to(dtype)
    for scales in (x.scales, x.scales.T.contiguous().T):
        found = falchion.scaled_mm(x.codes, w.codes.T, scales, w.scales.T, bias, out_dtype=dtype)
        assert found.dtype == dtype
        assert_near(found, exact(x) @ exact(w).T + bias)


def test_one_product_feeds_the_next(device: str) -> None:
    x, residual = uneven(2, 9, 256, device=device), uneven(9, 200, device=device)
    gate, up, down = (
        falchion.quantize(uneven(*it, device=device), "block_fp8") for it in [(384, 256)] * 2 + [(200, 384)]
    )
    rounded = exact(block_quantize(x))
    hidden = scaled_linear(x, gate, up=up, activation="silu", gate="halves", out_dtype=E4M3)
    assert_near(hidden.dequantize(), F.silu(rounded @ exact(gate).T) * (rounded @ exact(up).T), 2**-4)
    found = scaled_linear(hidden, down, activation="relu", residual=residual)
    assert_near(found, F.relu(exact(hidden) @ exact(down).T) + residual)


def test_the_gradient_passes_the_rounding(device: str) -> None:
    x, w = (
        uneven(7, 200, device=device).requires_grad_(),
        falchion.quantize(uneven(40, 200, device=device), "block_fp8"),
    )
    bias, grad = torch.zeros(40, dtype=BF16, device=device, requires_grad=True), uneven(7, 40, device=device)
    of_x, of_bias = torch.autograd.grad(falchion.linear(x, w, bias), (x, bias), grad)
    assert_near(of_x, grad.double() @ exact(w))
    assert_near(of_bias, grad.double().sum(0))


def test_no_gradient_is_dropped_in_silence(device: str) -> None:
    x, experts = uneven(4, 128, device=device).requires_grad_(), block_quantize(uneven(1, 8, 128, device=device))
    matrix, offs = BlockScaled(experts.codes[0], experts.scales[0]), torch.tensor([4], dtype=torch.int32, device=device)
    for y in (falchion.grouped_mm(x, experts, offs=offs), scaled_linear(block_quantize(x), matrix)):
        with pytest.raises(NotImplementedError, match="no gradient"):
            (y.sum() + x.sum()).backward()


@pytest.mark.gpu
def test_a_converted_block_is_tuned() -> None:
    block, news = falchion.convert(GatedMLP(256, 384, device="cuda", dtype=BF16), "block_fp8"), []
    with torch.no_grad():
        falchion.tune(lambda: block(uneven(5, 256, device="cuda")), new_kernels=0, report=news.append)
    falchion.tune(block, rows=7, new_kernels=0, report=news.append)
    assert len(news) == 5 and all("scales=128x128" in it for it in news)


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_a_converted_block_stays_in_fp8(device: str, dtype: torch.dtype) -> None:
    dense = GatedMLP(256, 384, bias=True, device=device, dtype=dtype)
    block, x = falchion.convert(copy.deepcopy(dense), "block_fp8"), uneven(5, 256, device=device, dtype=dtype)
    with _runner.recording() as calls, torch.no_grad():
        found = block(x)
    assert len(calls) == (3 if dtype == BF16 else 4)
    assert_near(found, dense(x).double(), 0.1)
    with torch.no_grad():
        assert torch.equal(torch.compile(block, fullgraph=True, backend="aot_eager")(x), found)


def test_a_checkpoint_loads_as_it_is(device: str) -> None:
    weight = falchion.quantize(uneven(200, 300, device=device), "block_fp8")
    state = {"weight": weight.codes, "weight_scale_inv": weight.scales.to(BF16)}
    layer = falchion.convert(nn.Linear(300, 200, bias=False, device="meta"), "block_fp8").to_empty(device=device)
    layer.load_state_dict(state)
    layer.half()
    assert type(layer) is ScaledLinear and (layer.weight.dtype, layer.weight_scale_inv.dtype) == (E4M3, torch.float32)
    assert torch.equal(exact(layer.packed), exact(BlockScaled(*state.values())))
    with pytest.raises(RuntimeError, match="load dense ones before"):
        layer.load_state_dict({**state, "weight": weight.dequantize()})
    torch.save(weight, saved := io.BytesIO())
    assert torch.equal(exact(torch.load(io.BytesIO(saved.getvalue()))), exact(weight))

"""Layers of experts, and their parts."""

import copy
import io
from collections.abc import Callable

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

import falchion
from falchion import _runner, grouped_mm, moe
from falchion.nn import MoE

TOKENS, HIDDEN, WIDTH, EXPERTS, TOP_K = 37, 256, 128, 6, 3
BF16 = torch.bfloat16


def routing(device: str, tokens: int = TOKENS) -> tuple[Tensor, Tensor]:
    """The last expert gets nothing, and some choices are of no expert."""
    ids = torch.randint(-1, EXPERTS - 1, (tokens, TOP_K), device=device)
    ids[::5, 0] = 2**32
    return ids, torch.rand(tokens, TOP_K, device=device)


def parameters(device: str, dtype: torch.dtype = BF16) -> list[Tensor]:
    """The tokens, the two matrices and their biases."""
    shapes = (
        (TOKENS, HIDDEN),
        (EXPERTS, 2 * WIDTH, HIDDEN),
        (EXPERTS, HIDDEN, WIDTH),
        (EXPERTS, 2 * WIDTH),
        (EXPERTS, HIDDEN),
    )
    return [(torch.randn(it, device=device) / (it[-1] ** 0.5 if len(it) == 3 else 1)).to(dtype) for it in shapes]


def plain_loop(tensors: list[Tensor], ids: Tensor, weights: Tensor, interleaved: bool = False) -> Tensor:
    x, gate_up, down, first_bias, second_bias = (it.double() for it in tensors)
    y = torch.zeros_like(x)
    for expert in range(len(down)):
        both = F.linear(x, gate_up[expert], first_bias[expert])
        gate, up = (both[:, 0::2], both[:, 1::2]) if interleaved else both.chunk(2, 1)
        share = (weights * (ids == expert)).sum(1, keepdim=True)
        y = y + share * F.linear(F.silu(gate) * up, down[expert], second_bias[expert])
    return y


def assert_near(found: Tensor, wanted: Tensor, tolerance: float = 1e-2) -> None:
    assert found.shape == wanted.shape
    assert (found.double() - wanted).norm() <= tolerance * wanted.double().norm()


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(("dtype", "interleaved"), [(BF16, False), (torch.float16, True)])
def test_a_layer_and_its_gradients(device: str, dtype: torch.dtype, interleaved: bool, is_compiled: bool) -> None:
    tensors, (ids, weights) = parameters(device, dtype), routing(device)
    leaves, grad = [it.requires_grad_() for it in (*tensors, weights)], torch.randn_like(tensors[0])
    function = torch.compile(moe, fullgraph=True, backend="aot_eager") if is_compiled else moe

    def layer() -> Tensor:
        return function(
            *tensors[:3], ids, weights, gate_up_bias=tensors[3], down_bias=tensors[4], interleaved=interleaved
        )

    wanted = plain_loop(tensors, ids, weights, interleaved)
    gradients = torch.autograd.grad(wanted, leaves, grad.double())
    for _ in range(2):
        with torch.no_grad():
            assert_near(layer(), wanted)
        for found, own in zip(torch.autograd.grad(layer(), leaves, grad), gradients, strict=True):
            assert_near(found, own)


def test_no_tokens_give_no_gradient(device: str) -> None:
    x, gate_up, down, *_ = parameters(device)
    y = moe(x[:0], gate_up.requires_grad_(), down, *routing(device, 0))
    y.sum().backward()
    assert y.shape == (0, HIDDEN) and not gate_up.grad.any()


@pytest.mark.parametrize(("weights", "tolerance"), [("u4", 1e-2), ("mxfp4", 1e-2), ("block_fp8", 6e-2)])
def test_a_converted_layer_is_stored_and_runs(device: str, weights: str, tolerance: float) -> None:
    (x, *tensors), choices = parameters(device), routing(device)
    dense = MoE.from_weights(*tensors[:2], gate_up_bias=tensors[2], down_bias=tensors[3])
    layer = falchion.convert(copy.deepcopy(dense), weights)
    blank = falchion.convert(MoE(HIDDEN, WIDTH, EXPERTS, bias=True, device=device, dtype=BF16), weights)
    blank.load_state_dict(layer.state_dict())
    values = [it.packed.dequantize(BF16) for it in (layer.gate_up, layer.down)]
    torch.save(layer, saved := io.BytesIO())
    with torch.no_grad():
        for it in (layer, blank, torch.load(io.BytesIO(saved.getvalue()), weights_only=False)):
            assert_near(it(x, *choices), plain_loop([x, *values, *tensors[2:]], *choices), tolerance)


@pytest.mark.parametrize("is_fp8", [False, True])
def test_the_parts_make_the_layer(device: str, is_fp8: bool) -> None:
    tensors, (ids, weights) = parameters(device), routing(device)
    first, second = (falchion.quantize(it, "block_fp8") if is_fp8 else it.mT for it in tensors[1:3])
    offs, indices, places = falchion.moe_route(ids, EXPERTS)
    assert offs.tolist() == [int(((ids >= 0) & (ids <= expert)).sum()) for expert in range(EXPERTS)]
    fused = {"activation": "silu", "gate": "halves", "out_dtype": torch.float8_e4m3fn if is_fp8 else None}
    hidden = grouped_mm(tensors[0], first, offs=offs, indices=indices, bias=tensors[3], **fused)
    found = falchion.moe_combine(grouped_mm(hidden, second, offs=offs, bias=tensors[4]), places, weights)
    assert_near(found, plain_loop(tensors, ids, weights), 0.1 if is_fp8 else 1e-2)


def test_groups_divide_the_sum_in_a_gradient(device: str) -> None:
    x, weights, _, bias, _ = leaves = [it.requires_grad_() for it in parameters(device)]
    ends, leaves = [0, 3, 3, 20, 21, 30], [x, weights, bias]
    offs, grad = (
        torch.tensor(ends, dtype=torch.int32, device=device),
        torch.randn(30, 2 * WIDTH, device=device).to(BF16),
    )
    spans = enumerate(zip([0, *ends], ends, strict=False))
    wanted = torch.cat([F.linear(x[a:z].double(), weights[it].double(), bias[it].double()) for it, (a, z) in spans])
    found = grouped_mm(x, weights.mT, offs=offs, bias=bias)[:30]
    gradients = torch.autograd.grad(wanted, leaves, grad.double())
    for own, other in zip(torch.autograd.grad(found, leaves, grad), gradients, strict=True):
        assert_near(own, other)
    assert_near(grouped_mm(grad.T, x[:30].detach(), offs=offs), gradients[1])


def stacks(offs: Tensor) -> dict[str, Callable[[], Tensor]]:
    """Each gives a row for each token, and groups them by `offs`."""
    x, weights, _, bias, _ = parameters(str(offs.device))
    packed, scaled = (falchion.quantize(weights, it) for it in ("u4", "block_fp8"))
    indices, leaf = torch.arange(TOKENS, dtype=torch.int32, device=offs.device), x.clone().requires_grad_()
    gated, grad = {"activation": "silu", "gate": "halves"}, x.new_ones(TOKENS, 2 * WIDTH)
    return {
        "rows": lambda: grouped_mm(x, weights.mT, offs=offs, bias=bias),
        "columns": lambda: grouped_mm(weights, x.T, offs=offs).T,
        "gathered": lambda: grouped_mm(x, weights.mT, offs=offs, indices=indices, **gated),
        "packed": lambda: grouped_mm(x, packed, offs=offs),
        "scaled": lambda: grouped_mm(x, scaled, offs=offs),
        "codes": lambda: grouped_mm(x, scaled, offs=offs, out_dtype=torch.float8_e4m3fn, **gated).codes.float(),
        "scales": lambda: grouped_mm(x, scaled, offs=offs, out_dtype=torch.float8_e4m3fn, **gated).scales,
        "gradient": lambda: torch.autograd.grad(grouped_mm(leaf, weights.mT, offs=offs), leaf, grad)[0],
    }


def assert_ends_at(rows: Tensor, end: int) -> None:
    assert (rows != 0).any(1).tolist() == [row < end for row in range(TOKENS)]


@pytest.mark.usefixtures("used_memory")
def test_rows_past_the_last_group_are_zeros(device: str) -> None:
    offs = torch.zeros(EXPERTS, dtype=torch.int32, device=device)
    for call in stacks(offs).values():
        with _runner.recording() as described:
            assert_ends_at(call(), int(offs.max()))
            count = len(described)
            for end in (TOKENS, 0, 20):
                offs[2:] = end
                assert_ends_at(call(), end)
        assert len(described) == count, "repeated calls are remembered"


def test_compiled_calls_leave_no_earlier_rows(device: str) -> None:
    offs = torch.zeros(EXPERTS, dtype=torch.int32, device=device)
    calls = [call for name, call in stacks(offs).items() if name in ("rows", "scales")]
    function = torch.compile(lambda: [call() for call in calls], fullgraph=True, backend="aot_eager")
    for end in (TOKENS, 20, 0):
        offs[2:] = end
        for rows in function():
            assert_ends_at(rows, end)


@pytest.mark.gpu
def test_a_replay_leaves_no_earlier_rows() -> None:
    offs, graph = torch.zeros(EXPERTS, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    calls = [call for name, call in stacks(offs).items() if name in ("rows", "scales")]
    with torch.cuda.graph(graph):
        results = [call() for call in calls * 2]
    for end in (TOKENS, 20, 0):
        offs[2:] = end
        graph.replay()
        for rows in results:
            assert_ends_at(rows, end)


@pytest.mark.gpu
def test_one_graph_follows_any_routing() -> None:
    tensors, (ids, weights), graph = parameters("cuda"), routing("cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = moe(*tensors[:3], ids, weights, gate_up_bias=tensors[3], down_bias=tensors[4])
    for other in (routing("cuda")[0], torch.full_like(ids, 2), torch.full_like(ids, -1)):
        ids.copy_(other)
        graph.replay()
        assert_near(y, plain_loop(tensors, ids, weights))

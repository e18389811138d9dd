"""Streams, graphs, devices and threads."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import emulator
import pytest
import torch
from reference import assert_exact, integers, with_gradients
from test_tracing import calls
from torch import Tensor

import falchion
from falchion import _gpu

BF16 = torch.bfloat16
# Unaligned rows need workspace, and a long sum is split.
SIZES = [(16, 256, 512), (33, 65, 127), (64, 64, 16384)]


def operands(m: int, n: int, k: int, device: str = "cuda") -> list[Tensor]:
    return [integers(rows, k, dtype=BF16, device=device) for rows in (m, n)]


def test_each_call_asks_for_the_stream(emulated: emulator.Mock, monkeypatch: pytest.MonkeyPatch) -> None:
    x, weight = operands(8, 8, 8, "cpu")
    for stream in (0x1000, 0x2000):
        monkeypatch.setattr(_gpu, "current_stream", lambda device, stream=stream: stream)
        falchion.linear(x, weight)
        assert emulated.last_stream == stream


def test_a_cap_limits_the_blocks_until_it_ends(emulated: emulator.Mock) -> None:
    x, weight = operands(1024, 1024, 64, "cpu")
    for cap in (None, 8, None):
        with falchion.max_sms(cap):
            falchion.linear(x, weight)
        assert (emulated.last_blocks <= 8) == (cap == 8)
    assert falchion.set_max_sms(None) is None


@pytest.mark.parametrize("cap", [1, 20, 1000])
def test_every_kind_runs_under_a_cap(device: str, cap: int) -> None:
    for name, call in calls(device).items():
        wanted = call()
        with falchion.max_sms(cap):
            assert torch.equal(call(), wanted), name


@pytest.mark.gpu
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_call_follows_the_current_streams_work(size: tuple[int, int, int]) -> None:
    x, weight = operands(*size)
    late = torch.zeros_like(x)
    falchion.linear(late, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert_exact(falchion.linear(late.copy_(x), weight), x.double() @ weight.double().T, BF16)


def test_threads_share_the_gpu(device: str) -> None:
    def work(size: tuple[int, int, int]) -> None:
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            inputs = [operands(*size, device) for _ in range(10)]
            for (x, weight), found in zip(inputs, [falchion.linear(*it) for it in inputs], strict=True):
                assert_exact(found, x.double() @ weight.double().T, BF16)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, 2 * SIZES[: 3 if device == "cuda" else 2]))


@pytest.mark.gpu
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_graph_holds_the_backward_pass_too(size: tuple[int, int, int]) -> None:
    inputs, grad, graph = operands(*size), integers(*size[:2], dtype=BF16, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = with_gradients(falchion.linear, inputs, grad)
    for _ in range(2):
        torch._foreach_copy_(inputs, operands(*size))
        graph.replay()
        wanted = with_gradients(torch.nn.functional.linear, [it.double() for it in inputs], grad.double())
        for own, exact in zip(found, wanted, strict=True):
            assert_exact(own, exact, BF16)


FIRST_CALL = """
import falchion, torch
x, graph = torch.zeros(33, 4099, dtype=torch.float16, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = falchion.linear(x, x)
x[:, :1000] = 1
graph.replay()
print(y.unique().tolist())
"""


@pytest.mark.gpu
def test_the_first_call_ever_may_be_captured() -> None:
    assert subprocess.check_output([sys.executable, "-c", FIRST_CALL], text=True).strip() == "[1000.0]"


@pytest.mark.gpu
def test_workspace_comes_from_pytorch() -> None:
    x, weight = operands(512, 512, 1023)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    y = falchion.linear(x, weight)
    assert torch.cuda.max_memory_allocated() - before > y.nbytes + x.nbytes
    assert torch.cuda.memory_allocated() - before == y.nbytes


@pytest.mark.gpu
def test_a_call_runs_on_its_tensors_gpu_and_leaves_the_current_one() -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    x, weight = operands(*SIZES[1], "cuda:1")
    assert_exact(falchion.linear(x, weight), x.double() @ weight.double().T, BF16)
    assert torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match="`weight`: it is on cuda:0, but `x` is on cuda:1"):
        falchion.linear(x, weight.to(0))

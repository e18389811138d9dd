"""Fake tensors, `torch.compile`, `torch.export` and `opcheck`."""

from collections.abc import Callable

import pytest
import torch
import torch.nn.functional as F
from reference import integers, with_gradients
from test_kinds import pruned
from test_spec import SCALED_TANH
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

import falchion

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def fresh_compiler() -> None:
    torch.compiler.reset()
    counters.clear()


def backend(device: str) -> CompileCounterWithBackend:
    """Inductor takes long to compile for the CPU."""
    return CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")


def calls(device: str) -> dict[str, Callable[[], Tensor]]:
    """One of each operator."""

    def new(*shape: int, dtype: torch.dtype = BF16) -> Tensor:
        return integers(*shape, dtype=dtype, device=device)

    x, weight, bias, residual = (new(*shape).requires_grad_() for shape in ((2, 8, 16), (24, 16), (24,), (8, 24)))
    images = new(2, 8, 5, 6).to(memory_format=torch.channels_last).requires_grad_()
    filters, filters_1d = new(24, 8, 3, 3).requires_grad_(), new(24, 4, 2).requires_grad_()
    a, b, square, experts = new(8, 16), new(24, 16).T, new(8, 8, dtype=torch.float32), new(2, 16, 24)
    small_a, small_b, scale, gain = a.to(E4M3), b.to(E4M3), torch.tensor(0.5, device=device), new(8)
    offs, sparse = torch.tensor([3, 8], dtype=torch.int32, device=device), falchion.compress(pruned(24, 16, device))
    custom = falchion.compile(SCALED_TANH)
    packed, packed_experts = falchion.quantize(weight), falchion.quantize(experts.mT)
    return {
        "matmul": lambda: falchion.matmul(x, weight.T),
        "linear": lambda: falchion.linear(x, weight, bias, residual=residual),
        "fused": lambda: falchion.linear(a, b.T, activation="gelu_tanh"),
        "conv1d": lambda: falchion.conv1d(x, filters_1d, padding="same", groups=2),
        "conv2d": lambda: falchion.conv2d(images, filters, bias, stride=2, padding=(1, 0)),
        "scaled_mm": lambda: falchion.scaled_mm(small_a, small_b, scale, scale, out_dtype=BF16),
        "int_mm": lambda: falchion.int_mm(a.to(torch.int8), b.to(torch.int8)),
        "grouped_mm": lambda: falchion.grouped_mm(a, experts, offs=offs),
        "sparse": lambda: falchion.sparse_linear(a, sparse),
        "packed": lambda: falchion.linear(x, packed, bias),
        "packed_experts": lambda: falchion.grouped_mm(a, packed_experts, offs=offs),
        "dequantize": lambda: packed.dequantize(BF16),
        "syrk": lambda: falchion.syrk(square, alpha=2.0),
        "own": lambda: custom(a, b, gain=gain, shift=b[0], limit=3.0),
    }


NAMES = ["matmul", "linear", "fused", "conv1d", "conv2d", "scaled_mm", "int_mm", "grouped_mm", "sparse"]
NAMES += ["packed", "packed_experts", "dequantize", "syrk", "own"]


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(device: str, name: str) -> None:
    seen = []

    class Watcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, op: Callable, types: object, args: tuple = (), kwargs: dict | None = None
        ) -> object:
            if getattr(op, "namespace", None) == "falchion":
                seen.append((op, args))
            return op(*args, **(kwargs or {}))

    call = calls(device)[name]
    # Any dispatch mode sends calls to the registered operator.
    with FlopCounterMode(display=False), Watcher():
        call()
    ((op, args),) = seen
    args = [arg.detach().requires_grad_(arg.requires_grad) if isinstance(arg, Tensor) else arg for arg in args]
    # The schema's test compares the inputs, which PyTorch cannot do in 8-bit floats.
    tests = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    tests += ["test_schema"] * (name != "scaled_mm")
    assert set(torch.library.opcheck(op, args, test_utils=tests).values()) == {"SUCCESS"}


def test_every_operator_compiles_into_one_graph(device: str) -> None:
    each = calls(device)
    assert list(each) == NAMES

    def everything() -> list[Tensor]:
        return [call() for call in each.values()]

    compiled = torch.compile(everything, fullgraph=True, backend=backend(device))
    torch.testing.assert_close(compiled(), everything(), rtol=0, atol=0)


def block(x: Tensor, weight: Tensor, bias: Tensor, filters: Tensor) -> Tensor:
    y = falchion.linear(x, weight, bias, activation="relu", residual=x)
    return falchion.conv1d(falchion.matmul(y, weight).mT, filters)


def test_dynamic_shapes_compile_once_with_their_gradients(device: str) -> None:
    counter = backend(device)
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=counter)
    for images, rows in ((4, 7), (5, 9), (2, 21)):
        shapes = (images, rows, 16), (16, 16), (16,), (8, 16, 3), (images, 8, rows - 2)
        *inputs, grad = (integers(*shape, dtype=torch.float32, device=device) for shape in shapes)
        torch.testing.assert_close(with_gradients(compiled, inputs, grad), with_gradients(block, inputs, grad))
    assert counter.frame_count == 1


def test_autocast_and_out_are_traced(device: str) -> None:
    def layer(x: Tensor, weight: Tensor, out: Tensor) -> Tensor:
        falchion.linear(x, weight, residual=out, out=out)
        with torch.autocast(device, BF16):
            return falchion.linear(x, weight)

    x, weight, out = (integers(8, 8, dtype=torch.float32, device=device) for _ in range(3))
    product, before = F.linear(x, weight), out.clone()
    found = torch.compile(layer, fullgraph=True, backend=backend(device))(x, weight, out)
    torch.testing.assert_close((found, out), (product.bfloat16(), before + product))


def converted(device: str) -> torch.nn.Module:
    layers = torch.nn.Linear(32, 67), torch.nn.Tanh(), torch.nn.Linear(67, 16, bias=False)
    return falchion.convert(torch.nn.Sequential(*layers)).to(device, BF16)


@pytest.mark.gpu
def test_reduce_overhead_trains_as_eager_does() -> None:
    model = converted("cuda")
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x, found = torch.randn(24, 32, dtype=BF16, device="cuda"), []
        for function in (compiled, model):
            y = function(x)
            found.append([it.clone() for it in (y.detach(), *torch.autograd.grad(y.sum(), list(model.parameters())))])
        torch.testing.assert_close(*found, rtol=0.03, atol=0.1)
    assert not counters["inductor"]["cudagraph_skips"]
    assert list(torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False).get_roots())


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_takes_any_batch(device: str, strict: bool) -> None:
    model, x = converted(device), torch.randn(9, 32, dtype=BF16, device=device)
    program = torch.export.export(model, (x[:4],), dynamic_shapes=[{0: torch.export.Dim("rows")}], strict=strict)
    assert [node.target for node in program.graph.nodes].count(torch.ops.falchion.linear.default) == 2
    assert torch.equal(program.module()(x), model(x))


def test_a_converted_model_can_still_be_traced_symbolically(device: str) -> None:
    model, x = converted(device), torch.randn(9, 32, dtype=BF16, device=device)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))


def test_shapes_need_no_gpu() -> None:
    with FakeTensorMode():
        y = falchion.matmul(torch.empty(7, 1, 3, 4, device="cuda"), torch.empty(5, 4, 2, device="cuda"))
    assert (y.shape, y.device.type) == ((7, 5, 3, 2), "cuda")
    model = converted("meta")
    model(torch.empty(3, 32, dtype=BF16, device="meta")).sum().backward()
    assert model[0].weight.grad.shape == (67, 32)

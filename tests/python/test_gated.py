"""`gated_linear`, `GatedMLP`, and the blocks that `convert` finds."""

import copy
import functools
import pickle
import types
from collections.abc import Callable

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import falchion
from falchion import _runner
from falchion.nn import GatedMLP

FUNCTIONS = {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": functools.partial(F.gelu, approximate="tanh"), "relu": F.relu}


def gates_run(work: Callable[[], object]) -> int:
    with _runner.recording() as calls, torch.no_grad():
        work()
    return sum(call.options.gate is not None for call in calls)


def each_way(x: Tensor, weights: Tensor, biases: Tensor, **keywords: str) -> list[Callable[[], Tensor]]:
    """`weights` and `biases` have the gate's and then the other's."""
    gated, turns = functools.partial(falchion.gated_linear, x, **keywords), weights.transpose(0, 1).flatten(0, 1)
    return [
        lambda: gated(weights[0], weights[1].clone(), *biases),
        lambda: gated(weights.flatten(0, 1), bias=biases.flatten()),
        lambda: gated(turns, bias=biases.T.flatten(), interleaved=True),
    ]


@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_every_arrangement_is_one_kernel(device: str, activation: str, dtype: torch.dtype) -> None:
    x, weights, biases = (torch.randn(it, device=device).to(dtype) / 2 for it in ((2, 9, 40), (2, 37, 40), (2, 37)))
    gate, up = (F.linear(x.double(), weights[it].double(), biases[it].double()) for it in range(2))
    for call in each_way(x, weights, biases, activation=activation):
        assert gates_run(call) == 1
        torch.testing.assert_close(
            call().double(), FUNCTIONS[activation](gate) * up, rtol=torch.finfo(dtype).eps, atol=1e-4
        )


@pytest.mark.parametrize("is_exported", [False, True])
def test_gradients(device: str, is_exported: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    leaves = [
        torch.randn(it, dtype=torch.float64, device=device, requires_grad=True) for it in ((3, 8), (2, 5, 8), (2, 5))
    ]
    x, weights, biases = leaves
    wanted = torch.autograd.grad((F.silu(x @ weights[0].T + biases[0]) * (x @ weights[1].T + biases[1])).sum(), leaves)
    if is_exported:
        monkeypatch.setattr(falchion._gated, "needs_gradient", lambda *_: False)
    for call in each_way(*leaves):
        torch.testing.assert_close(torch.autograd.grad(call().sum(), leaves), wanted)


def test_packed_weights(device: str) -> None:
    x, weights = torch.randn(5, 256, device=device).bfloat16(), torch.randn(2, 72, 256, device=device).bfloat16() / 16
    gate, up, both, other = (
        *map(falchion.quantize, (*weights, weights.flatten(0, 1))),
        falchion.quantize(weights[1], "u8"),
    )
    for args, gates in (((gate, up), 1), ((both,), 1), ((gate, other), 0), ((gate, weights[1]), 0)):
        dense = torch.cat([it if isinstance(it, Tensor) else it.dequantize(x.dtype) for it in args])
        first, second = (x.double() @ dense.double().T).chunk(2, -1)
        assert gates_run(functools.partial(falchion.gated_linear, x, *args)) == gates
        torch.testing.assert_close(
            falchion.gated_linear(x, *args).double(), F.silu(first) * second, rtol=0.03, atol=1e-3
        )


def test_mistakes_are_named(device: str) -> None:
    x, weight = torch.ones(2, 8, device=device), torch.ones(6, 8, device=device)
    mistakes = {
        "weight": {"weight": weight[:5]},
        "up": {"up": weight[:4]},
        "bias": {"bias": weight[0]},
        "up_bias": {"up_bias": weight[:, 0]},
        "interleaved": {"up": weight, "interleaved": True},
        "activation": {"activation": None},
    }
    for name, keywords in mistakes.items():
        with pytest.raises(ValueError, match=f"argument `{name}`"):
            falchion.gated_linear(x, **{"weight": weight, **keywords})


class Block(nn.Module):
    def __init__(self, twist: str = "") -> None:
        super().__init__()
        self.w3, self.w2, self.w1, self.act = nn.Linear(8, 12), nn.Linear(12, 8), nn.Linear(8, 12), nn.GELU()
        self.twist = twist

    def forward(self, hidden: Tensor) -> Tensor:
        gate = self.w1(hidden).clamp(max=7) if self.twist == "clamp" else self.w1(hidden)
        y = self.w2(F.dropout(self.act(gate) * self.w3(hidden), 0.1 * (self.twist == "dropout"), self.training))
        return y + hidden if self.twist == "residual" else y


class Joined(nn.Module):
    def __init__(self, order: int = 1) -> None:
        super().__init__()
        self.both, self.down, self.order = nn.Linear(8, 24, bias=False), nn.Linear(12, 8), order

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.both(x).chunk(2, -1)[:: self.order]
        return self.down(up * F.silu(gate))


@pytest.mark.parametrize("make", [Block, Joined, functools.partial(GatedMLP, 8, 12, True)])
def test_a_block_is_fused_and_stays_what_it_was(device: str, make: Callable[[], nn.Module]) -> None:
    stock, x = make().to(device, torch.float64), torch.randn(3, 8, dtype=torch.float64, device=device)
    seed = torch.get_rng_state()
    block = falchion.convert(copy.deepcopy(stock))
    assert torch.equal(seed, torch.get_rng_state())
    for twin in (block, copy.deepcopy(block), pickle.loads(pickle.dumps(block))):
        assert isinstance(twin, GatedMLP) and isinstance(twin, type(stock)) and gates_run(lambda it=twin: it(x)) == 1
        assert list(twin.state_dict()) == list(stock.state_dict())
        with torch.no_grad():
            torch.testing.assert_close(twin(x), stock(x))
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(block, fullgraph=True, backend="aot_eager")(x), stock(x))
    torch.testing.assert_close(
        *(torch.autograd.grad(it(x).square().sum(), list(it.parameters())) for it in (block, stock))
    )


def test_a_block_that_computes_anything_else_is_left() -> None:
    for block in (
        Block("clamp"),
        Block("dropout"),
        Block("residual"),
        Joined(-1),
        nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)),
    ):
        assert not isinstance(falchion.convert(block.eval()), GatedMLP)
        assert not block.training


def test_later_hooks_and_replacements_count(device: str) -> None:
    block, x = falchion.convert(Block().to(device)), torch.randn(3, 8, device=device)
    assert type(type(block)()) is Block
    assert gates_run(lambda: block(hidden=x)) == 1
    with block.w3.register_forward_hook(lambda *_: torch.zeros(12, device=device)):
        assert torch.equal(block(x), block.w2.bias.expand(3, 8))
    assert gates_run(lambda: block(x)) == 1
    block.act = nn.Tanh()
    assert gates_run(lambda: block(x)) == 0


class Tunable(Block):
    shift = 0.0

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.p, self.limit, self.is_negated = 1.0, 0, None, False

    def forward(self, hidden: Tensor) -> Tensor:
        y = F.dropout(super().forward(hidden), self.p) * self.scale + self.shift
        y = y if self.limit is None else y.clamp(max=self.limit)
        return -y if self.is_negated else y


CHANGES = {
    "scale": 2.0,
    "p": 1,
    "limit": 0.0,
    "is_negated": True,
    "shift": 1.0,
    "twist": "residual",
    "act.approximate": "tanh",
}


@pytest.mark.parametrize("path", CHANGES)
@torch.no_grad()
def test_later_settings_count(device: str, path: str) -> None:
    torch.compiler.reset()
    stock, x = Tunable().to(device, torch.float64), torch.randn(3, 8, dtype=torch.float64, device=device)
    block, (owner, _, name) = falchion.convert(copy.deepcopy(stock)), path.rpartition(".")
    twins = [block.eval(), copy.deepcopy(block), pickle.loads(pickle.dumps(block))]
    compiled = torch.compile(block, fullgraph=True, dynamic=path == "scale", backend="aot_eager")
    first = getattr(stock.get_submodule(owner), name)
    for value in (first, CHANGES[path], first):
        for it in (stock, *twins):
            setattr(it.get_submodule(owner), name, value)
        for it in (*twins, compiled):
            assert gates_run(functools.partial(it, x)) == (value == first)
            torch.testing.assert_close(it(x), stock(x))


def test_a_setting_may_become_a_parameter(device: str) -> None:
    block, x = falchion.convert(Tunable().to(device)), torch.randn(3, 8, device=device)
    block.scale = nn.Parameter(torch.ones(8, device=device))
    block(x).sum().backward()
    assert block.scale.grad is not None


def test_a_block_that_reads_what_cannot_be_watched_is_left() -> None:
    class Configured(Block):
        def forward(self, hidden: Tensor) -> Tensor:
            return super().forward(hidden) * self.config.scale

    reader, scaled, holder = Configured(), Tunable(), Block()
    reader.config = holder.config = types.SimpleNamespace(scale=1.0)
    scaled.scale = torch.ones(())
    assert [isinstance(falchion.convert(it), GatedMLP) for it in (reader, scaled, holder)] == [False, False, True]


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_new", "gelu_pytorch_tanh"])
@torch.no_grad()
def test_llamas_own_block_is_found(device: str, activation: str) -> None:
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    config = llama.LlamaConfig(hidden_size=128, intermediate_size=256, num_attention_heads=2, hidden_act=activation)
    block = falchion.convert(llama.LlamaMLP(config).to(device, torch.bfloat16), weights="u4")
    torch.compiler.reset()
    for it in (block, torch.compile(block, fullgraph=True, backend="aot_eager")):
        assert gates_run(functools.partial(it, torch.ones(2, 128, dtype=torch.bfloat16, device=device))) == 1

"""A model of Llama-3-8B's shape with random bf16 weights, stock and converted: decoding and a training step.

The two share their weights, and their results are compared before they are timed. It needs a GPU of 80 GB.
"""

import argparse
import copy
import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from timing import in_turns, print_heading, print_row
from torch import Tensor, nn

import falchion

WIDTH, HIDDEN, HEAD, SHARED_HEADS, WORDS = 4096, 14336, 128, 8, 128256
# Decoding attends to this many tokens, and a training step has two sequences of that many.
CONTEXT, SEQUENCE = 512, 2048
# How far the two models' results may differ, as a share of their norm. Each rounds hundreds of times in bf16.
DISAGREEMENT = 0.15


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """The rotary embedding. `sin` carries the signs."""
    return torch.addcmul(x * cos, x.roll(HEAD // 2, -1), sin)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.q, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, SHARED_HEADS * HEAD, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Tensor | None) -> Tensor:
        normed = self.attention_norm(x)
        q, k, v = (layer(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if cache is not None:
            cache[0, :, :, -1:], cache[1, :, :, -1:] = k, v
            k, v = cache
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=cache is None, enable_gqa=True)
        x = x + self.o(attended.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))  # type: ignore[no-any-return]


class Llama(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.embedding, self.blocks = nn.Embedding(WORDS, WIDTH), nn.ModuleList(Block() for _ in range(layers))
        self.norm, self.head = nn.RMSNorm(WIDTH, 1e-5), nn.Linear(WIDTH, WORDS, bias=False)
        angles = torch.arange(SEQUENCE)[:, None] * 500_000.0 ** -torch.arange(0, 1, 2 / HEAD, dtype=torch.float32)
        self.cos = nn.Buffer(angles.cos().repeat(1, 2).bfloat16())
        self.sin = nn.Buffer(torch.cat([-angles.sin(), angles.sin()], 1).bfloat16())

    def forward(self, tokens: Tensor, caches: Sequence[Tensor] | None = None) -> Tensor:
        positions = slice(tokens.shape[1]) if caches is None else slice(CONTEXT - 1, CONTEXT)
        x, cos, sin = self.embedding(tokens), self.cos[positions], self.sin[positions]
        for number, block in enumerate(self.blocks):
            x = block(x, cos, sin, None if caches is None else caches[number])
        return self.head(self.norm(x))  # type: ignore[no-any-return]


def compare(what: str, results: Sequence[Tensor], rivals: Sequence[Callable[[], object]], turns: int) -> None:
    theirs, ours = (result.float() for result in results)
    difference = float((ours - theirs).norm() / theirs.norm())
    if not difference < DISAGREEMENT:
        raise SystemExit(f"{what}: the results differ by {difference:.1%}")
    print_row(f"{what} ({difference:.1%} apart)", *(1e3 * seconds for seconds in in_turns(rivals, turns)))


@torch.no_grad()
def decode(models: Sequence[Llama], batch: int) -> None:
    tokens = torch.randint(WORDS, (batch, 1), device="cuda")
    caches = [torch.randn(2, batch, SHARED_HEADS, CONTEXT, HEAD, device="cuda").bfloat16() for _ in models[0].blocks]
    steps = [functools.partial(model, tokens, caches) for model in models]
    compare(f"eager decoding, batch {batch}", [step() for step in steps], steps, 31)
    graphs, results = [torch.cuda.CUDAGraph() for _ in models], []
    for graph, step in zip(graphs, steps, strict=True):
        with torch.cuda.graph(graph):
            results.append(step())
        graph.replay()
    compare(f"decoding as a graph, batch {batch}", results, [graph.replay for graph in graphs], 31)


def train(models: Sequence[Llama]) -> None:
    tokens = torch.randint(WORDS, (2, SEQUENCE + 1), device="cuda")
    # With no steps taken, each turn meets the same weights.
    optimiser, first = torch.optim.SGD(models[0].parameters(), lr=0.0), models[0].get_parameter("blocks.0.down.weight")

    def step(model: Llama) -> Tensor:
        optimiser.zero_grad()
        F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1).float(), tokens[:, 1:].flatten()).backward()
        optimiser.step()
        assert first.grad is not None
        return first.grad

    steps = [functools.partial(step, model) for model in models]
    compare(f"training step, {2 * SEQUENCE} tokens", [step() for step in steps], steps, 7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32, help="fewer suit a smaller GPU (default: 32)")
    layers = parser.parse_args().layers
    torch.manual_seed(0)
    with torch.device("cuda"):
        stock = Llama(layers).bfloat16()
    torch.cuda.empty_cache()
    models = stock, falchion.convert(copy.deepcopy(stock, {id(it): it for it in stock.parameters()}))
    print_heading(f"Llama-3-8B's shape, {layers} layers", "ms")
    for batch in (1, 16):
        decode(models, batch)
    torch.cuda.empty_cache()
    train(models)


if __name__ == "__main__":
    main()

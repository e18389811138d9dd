"""The example specs against `torch.compile` with `max-autotune` on the same maths, at Llama-3-8B's sizes in bf16.

Each is a CUDA graph of calls on copies of the weights that together outgrow the L2. Both are first held to float64.
"""

import argparse
import functools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timing import in_turns, print_heading, print_row
from torch import Tensor

import falchion

EXAMPLES = Path(__file__).parent / "../../../specs/examples"
WIDTH, HIDDEN, HEAD, QKV, TURNED, WORDS = 4096, 14336, 128, 6144, 5120, 128256
COLD_BYTES, TURNS = 400 << 20, 25
Function = Callable[..., Any]


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rotary(x: Tensor, b: Tensor, position: Tensor, frequency: Tensor) -> tuple[Tensor, ...]:
    first, second = wide(x @ b).unflatten(-1, (-1, 2, HEAD // 2)).unbind(-2)
    angle = position[:, None, None] * frequency.view(-1, 2, HEAD // 2)[:, 0]
    cos, sin = angle.cos(), angle.sin()
    return (torch.stack([first * cos - second * sin, second * cos + first * sin], -2).flatten(1).to(x.dtype),)


def add_and_measure(x: Tensor, b: Tensor, stream: Tensor) -> tuple[Tensor, ...]:
    y = x @ b + stream
    return y, wide(y).square().sum(-1)


def gelu_forward(x: Tensor, b: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    before = torch.addmm(bias, x, b)
    return F.gelu(before), before


def gelu_backward(x: Tensor, b: Tensor, before: Tensor) -> tuple[Tensor, ...]:
    gradient = torch.ops.aten.gelu_backward(x @ b, before)
    return gradient, wide(gradient).sum(0)


def normal(*shape: int, scale: float = 1.0) -> Tensor:
    return scale * torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def check(what: str, found: Tensor | Sequence[Tensor], wanted: Sequence[Tensor], allowed: float) -> None:
    for own, exact in zip([found] if isinstance(found, Tensor) else found, wanted, strict=True):
        if not (error := float((own - exact).norm() / exact.norm())) < allowed:
            raise SystemExit(f"{what} is off by {error:.2e}")


def microseconds(rivals: Sequence[Function], x: Tensor, b: Tensor) -> list[float]:
    copies = [b.clone() for _ in range(max(2, COLD_BYTES // b.nbytes))]
    graphs = [torch.cuda.CUDAGraph() for _ in rivals]
    for graph, rival in zip(graphs, rivals, strict=True):
        with torch.cuda.graph(graph):
            for own in copies * 4:
                rival(x, own)
    return [1e6 * seconds / (4 * len(copies)) for seconds in in_turns([graph.replay for graph in graphs], TURNS)]


def fusions(m: int, names: Sequence[str]) -> list[float]:
    epilogues, gains = falchion.compile(EXAMPLES / "layer.yaml").epilogues, []
    frequency = (500_000.0 ** -torch.arange(0, 1, 2 / HEAD, device="cuda")).repeat(2 * QKV // HEAD)
    frequency[TURNED:] = 0
    position = torch.arange(m, dtype=torch.float32, device="cuda")
    problems: list[tuple[Function, Tensor, dict[str, Tensor]]] = [
        (rotary, normal(QKV, WIDTH).T, {"position": position, "frequency": frequency}),
        (add_and_measure, normal(WIDTH, WIDTH).T, {"stream": normal(m, WIDTH)}),
        (gelu_forward, normal(HIDDEN, WIDTH).T, {"bias": normal(HIDDEN)}),
        (gelu_backward, normal(WIDTH, HIDDEN), {"before": normal(m, HIDDEN)}),
    ]
    for maths, b, inputs in (problem for problem in problems if problem[0].__name__ in names):
        name, x = maths.__name__, normal(m, WIDTH, scale=WIDTH**-0.5)
        theirs = torch.compile(maths, mode="max-autotune-no-cudagraphs", dynamic=False)
        rivals = [functools.partial(rival, **inputs) for rival in (theirs, epilogues[name])]
        exact = maths(x.double(), b.double(), **{key: it.double() for key, it in inputs.items()})
        for rival in rivals:
            check(name, rival(x, b), exact, 5e-3)
        times = microseconds(rivals, x, b)
        print_row(f"{name}, {m} x {b.shape[1]} x {WIDTH}", *times)
        gains.append(times[0] / times[1])
    return gains


def logsumexp(m: int) -> None:
    ours = falchion.compile(EXAMPLES / "logsumexp.yaml")
    x, b = normal(m, WIDTH, scale=WIDTH**-0.5), normal(WORDS, WIDTH).T
    for scaled in (x, 2500 * x):
        check("logsumexp", ours(scaled, b), [(scaled.double() @ b.double()).logsumexp(-1)], 1e-5)
    plain, fused = microseconds([falchion.matmul, ours], x, b)
    print(f"logsumexp, {m} x {WORDS} x {WIDTH}: {fused:.1f} us, {fused / plain:.3f} of falchion's plain product")


def main() -> None:
    every = [it.__name__ for it in (rotary, add_and_measure, gelu_forward, gelu_backward, logsumexp)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[16, 4096], help="the values of m (default: 16 4096)")
    parser.add_argument("--only", nargs="+", choices=every, default=every, help="the epilogues (default: all)")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    print_heading("epilogue, m x n x k", "us")
    if gains := [gain for m in arguments.rows for gain in fusions(m, arguments.only)]:
        print(f"geometric mean {statistics.geometric_mean(gains):.3f}")
    for m in arguments.rows if "logsumexp" in arguments.only else []:
        logsumexp(m)


if __name__ == "__main__":
    main()

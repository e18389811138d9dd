"""Times `falchion.moe` against PyTorch's grouped products under `torch.compile`, as graphs, on a suite's layers."""

import argparse
import csv
import functools
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timing import in_bursts, print_heading, print_row
from torch import Tensor

import falchion

SUITE = Path(__file__).parent / "../../../profiler/suites/experts.csv"
SIZES = ("tokens", "hidden", "width", "experts", "top_k")
PACKINGS = ("u4", "mxfp4", "block_fp8")
TURNS, SETS = 7, 2
Layer = Callable[..., Any]
# A layer's arguments.
Inputs = Sequence[Any]


def stock(x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    chosen, slots = torch.sort(ids.view(-1), stable=True)
    every = torch.arange(down.shape[0], device=ids.device, dtype=ids.dtype)
    offs = torch.searchsorted(chosen, every, right=True, out_int32=True)
    both = F.grouped_mm(x[slots // ids.shape[1]], gate_up.mT, offs=offs)
    rows = F.grouped_mm(F.silu(both[:, : down.shape[2]]) * both[:, down.shape[2] :], down.mT, offs=offs)
    places = torch.empty_like(slots).index_put((slots,), torch.arange(slots.numel(), device=ids.device))
    return (weights.unsqueeze(2) * rows[places.view(ids.shape)]).sum(1).to(x.dtype)


def draw(tokens: int, hidden: int, width: int, experts: int, top_k: int) -> Inputs:
    """The experts' popularity is log-normal."""
    shapes = (tokens, hidden), (experts, 2 * width, hidden), (experts, hidden, width)
    x, gate_up, down = (torch.randn(it, dtype=torch.bfloat16, device="cuda") for it in shapes)
    popularity = torch.empty(experts, device="cuda").log_normal_(0, 0.7)
    ids = popularity.expand(tokens, experts).multinomial(top_k).int()
    return (
        x,
        gate_up.div_(hidden**0.5),
        down.div_(width**0.5),
        ids,
        torch.rand_like(ids, dtype=torch.float32).softmax(1),
    )


def training(layer: Layer) -> Layer:
    """The gradients of all but the ids. The tokens stand in for that of the result."""

    def step(*inputs: Tensor) -> Sequence[Tensor]:
        with torch.enable_grad():
            leaves = [it.detach().requires_grad_(it.is_floating_point()) for it in inputs]
            return torch.autograd.grad(layer(*leaves), [it for it in leaves if it.requires_grad], inputs[0])

    return step


def check(found: Sequence[Tensor], wanted: Sequence[Tensor], tolerance: float) -> None:
    norm = functools.partial(torch.linalg.vector_norm, dtype=torch.float32)
    for own, other in zip(found, wanted, strict=True):
        if not (error := norm(own - other) / norm(other)) <= tolerance:
            raise SystemExit(f"a result is off by {error:.3g} of its norm")


def microseconds(rivals: Sequence[tuple[Layer, Sequence[Inputs]]], repeats: int) -> list[float]:
    graphs = [torch.cuda.CUDAGraph() for _ in rivals]
    for graph, (layer, sets) in zip(graphs, rivals, strict=True):
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            for inputs in [*sets] * repeats:
                layer(*inputs)
    return [1e6 * seconds / (repeats * SETS) for seconds in in_bursts(graphs, TURNS)]


def measure(group: str, sizes: Sequence[int], theirs: Layer) -> dict[str, list[float]]:
    """Each comparison's two times. Quantised experts are compared with falchion's own bf16 layer."""
    sets, is_decode = [draw(*sizes) for _ in range(SETS)], group == "decode"
    check([falchion.moe(*sets[0])], [theirs(*sets[0])], 1e-2)
    times = {group: microseconds([(theirs, sets), (falchion.moe, sets)], 8 if is_decode else 1)}
    for packing in PACKINGS if is_decode else ():
        packed = [(own[0], *(falchion.quantize(it, packing) for it in own[1:3]), *own[3:]) for own in sets]
        x, gate_up, down, *choices = packed[0]
        check(
            [falchion.moe(*packed[0])],
            [theirs(x, gate_up.dequantize(x.dtype), down.dequantize(x.dtype), *choices)],
            6e-2 if packing == "block_fp8" else 1e-2,
        )
        times[f"{packing} over bf16"] = microseconds([(falchion.moe, sets), (falchion.moe, packed)], 8)
    if not is_decode:
        steps = training(theirs), training(falchion.moe)
        check(steps[1](*sets[0]), steps[0](*sets[0]), 2e-2)
        times["with backward"] = microseconds([(step, sets) for step in steps], 1)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite", type=Path, nargs="?", default=SUITE, help="its layers (default: the profiler's experts.csv)"
    )
    rows = list(csv.DictReader(parser.parse_args().suite.read_text(encoding="utf-8-sig").splitlines()))
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    torch._dynamo.config.recompile_limit = 2 * len(rows)
    theirs, gains = torch.compile(stock, dynamic=False, fullgraph=True), defaultdict(list)
    print_heading(", ".join(SIZES), "us")
    for row in rows:
        sizes = [int(row[key]) for key in SIZES]
        for what, (other, own) in measure(row["group"], sizes, theirs).items():
            print_row(f"{' '.join(map(str, sizes))}: {what}", other, own)
            gains[what].append(other / own)
    for what, own_gains in gains.items():
        print(f"{what}: geometric mean {statistics.geometric_mean(own_gains):.3f}, least {min(own_gains):.3f}")


if __name__ == "__main__":
    main()

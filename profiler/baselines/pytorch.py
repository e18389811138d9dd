"""Times what PyTorch already offers on the rows of a suite's results, and prints falchion's speed-ups by group.

falchion-profiler --suite=profiler/suites/other-experts.csv --output=run
python profiler/baselines/pytorch.py run.suite.csv

Convolutions run in benchmark mode, grouped products through torch._grouped_mm, and sparse ones through cuSPARSELt.
Where the profiler's own vendor library was faster, that counts instead.
The method is the profiler's: normal data, a cold L2, and CUDA graphs in short bursts.
"""

import argparse
import csv
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

Row = dict[str, str]
# Draws one set of operands, and gives the call on them and their size in bytes.
Maker = Callable[[], tuple[Callable[[], object], int]]

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16}
VENDOR_COLUMNS = ("cublaslt_us", "cublas_us", "cudnn_us")
BURSTS = 7
BURST_MS = 1.5


def normal(dtype: str, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=TYPES[dtype.split(":")[0]], device="cuda")


def convolution(row: Row) -> Maker:
    def pair(name: str) -> list[int]:
        return [int(row[f"{name}_h"]), int(row[f"{name}_w"])]

    n, h, w, c, k, r, s, groups = (int(row[name]) for name in ("n", "h", "w", "c", "k", "r", "s", "g"))
    dtype, kind = row.get("Activation", "f16"), row.get("conv_kind", "fprop")
    stride, padding, dilation = pair("stride"), pair("pad"), pair("dilation")

    def make() -> tuple[Callable[[], object], int]:
        x, filters = normal(dtype, n, h, w, c).movedim(3, 1), normal(dtype, k, r, s, c // groups).movedim(3, 1)

        def forward() -> Tensor:
            return torch.conv2d(x, filters, None, stride, padding, dilation, groups)

        dy = torch.randn_like(forward())

        def backward() -> object:
            wanted = [kind == "dgrad", kind == "wgrad", False]
            return torch.ops.aten.convolution_backward(
                dy, x, filters, None, stride, padding, dilation, False, [0, 0], groups, wanted
            )

        return forward if kind == "fprop" else backward, x.nbytes + filters.nbytes + dy.nbytes

    return make


def grouped(row: Row) -> Maker:
    n, k = int(row["n"]), int(row["k"])
    ends = list(accumulate(map(int, row["rows"].split())))

    def make() -> tuple[Callable[[], object], int]:
        x, weights = normal("bf16", ends[-1], k), normal("bf16", len(ends), n, k)
        offsets = torch.tensor(ends, dtype=torch.int32, device="cuda")
        return lambda: torch._grouped_mm(x, weights.mT, offs=offsets), x.nbytes + weights.nbytes

    return make


def sparse(row: Row) -> Maker:
    m, n, k = int(row["m"]), int(row["n"]), int(row["k"])
    is_transposed = row["D"].endswith(":column")
    fastest: list[int] = []

    def make() -> tuple[Callable[[], object], int]:
        groups = normal(row["A"], m, k // 4, 4)
        a = torch._cslt_compress(groups.scatter(2, groups.abs().topk(2, largest=False).indices, 0).view(m, k))
        b = normal(row["B"], n, k).T if row["B"].endswith(":column") else normal(row["B"], k, n)
        if not fastest:
            fastest.extend(torch._C._cusparselt.mm_search(a, b, None, None, None, is_transposed)[:3])  # type: ignore[attr-defined]
        options: dict[str, Any] = dict(zip(("alg_id", "split_k", "split_k_mode"), fastest, strict=True))
        return lambda: torch._cslt_sparse_mm(a, b, transpose_result=is_transposed, **options), a.nbytes + b.nbytes

    return make


def burst_ms(graph: torch.cuda.CUDAGraph) -> float:
    """The second replay is timed, so that the host's launch is hidden behind the first."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    elapsed = float(events[0].elapsed_time(events[1]))
    time.sleep(3 * elapsed / 1e3)
    return elapsed


def graph_of(calls: list[Callable[[], object]], count: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for index in range(count):
            calls[index % len(calls)]()
    return graph


def time_us(make: Maker) -> float:
    first, size = make()
    first()
    cold = 3 * torch.cuda.get_device_properties().L2_cache_size // size + 1
    copies = max(2, min(16, 4 * 2**30 // size), min(64, cold))
    calls = [first, *(make()[0] for _ in range(copies - 1))]
    count = max(2, round(2 * BURST_MS / burst_ms(graph_of(calls, 2))))
    count = max(count, min(cold, copies))
    graph = graph_of(calls, count)
    return statistics.median(burst_ms(graph) for _ in range(BURSTS)) * 1e3 / count


def maker_of(row: Row) -> Maker:
    if "rows" in row:
        return grouped(row)
    if "h" in row and "d" not in row:
        return convolution(row)
    if row.get("OperationKind") == "spgemm":
        return sparse(row)
    sys.exit("these are not the results of a suite of 2-D convolutions, grouped products or sparse products")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=argparse.FileType(encoding="utf-8-sig"), help="a suite's OUT.suite.csv")
    rows = list(csv.DictReader(parser.parse_args().results))
    torch.backends.cudnn.benchmark = True
    speedups = defaultdict(list)
    for number, row in enumerate(rows, 1):
        if row.get("disposition") != "passed":
            sys.exit(f"row {number} did not pass, so it has no time to compare; run the suite again on a GPU")
        ours, theirs = float(row["falchion_us"]), time_us(maker_of(row))
        print(f"row {number}: falchion {ours:.1f} us, PyTorch {theirs:.1f} us", file=sys.stderr)
        theirs = min([theirs, *(float(row[column]) for column in VENDOR_COLUMNS if row.get(column))])
        for group in (row.get("group", ""), "all"):
            speedups[group].append(theirs / ours)
    for group, each in sorted(speedups.items(), key=lambda item: item[0] == "all"):
        print(f"{group}: {len(each)} rows, speed-up {statistics.geometric_mean(each):.3f}, lowest {min(each):.3f}")


if __name__ == "__main__":
    main()

"""Times two rivals in turns, so that both meet the same clocks and the same noise."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch


def in_turns(rivals: Sequence[Callable[[], object]], turns: int, *, host_only: bool = False) -> list[float]:
    """Each one's median, in seconds, after a turn that is not counted. `host_only` leaves out the wait for the GPU."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(1 + turns):
        for rival, own in zip(rivals, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            rival()
            if not host_only:
                torch.cuda.synchronize()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def in_bursts(graphs: Sequence[torch.cuda.CUDAGraph], turns: int) -> list[float]:
    """The same on the GPU's clock, with rests that keep it from throttling, as the profiler's default method has."""
    times: list[list[float]] = [[] for _ in graphs]
    for _ in range(turns):
        for graph, own in zip(graphs, times, strict=True):
            marks = []
            for _ in range(2):
                graph.replay()
                marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
            torch.cuda.synchronize()
            own.append(marks[0].elapsed_time(marks[1]) / 1e3)
            time.sleep(3 * own[-1])
    return [statistics.median(own) for own in times]


def print_heading(what: str, unit: str) -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{what:44} {'PyTorch, ' + unit:>12} {'falchion, ' + unit:>13} {'speed-up':>9}")


def print_row(what: str, theirs: float, ours: float) -> None:
    print(f"{what:44} {theirs:12.2f} {ours:13.2f} {theirs / ours:9.3f}", flush=True)

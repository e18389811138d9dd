"""Times packing a 28672 x 4096 matrix from each kind of source, and finds the memory that PyTorch gives for it."""

import time
from collections.abc import Callable

import torch

import falchion
from falchion import PackedWeight

N, K = 28672, 4096


def report(name: str, pack: Callable[[], PackedWeight]) -> None:
    pack()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    held, start = torch.cuda.memory_allocated(), time.perf_counter()
    weight = pack()
    torch.cuda.synchronize()
    seconds, peak = time.perf_counter() - start, torch.cuda.max_memory_allocated() - held
    print(f"{name:16} {1e3 * seconds:6.2f} ms, {peak / weight.data.nbytes:.2f} times its packed size")


def main() -> None:
    torch.set_default_device("cuda")
    dense, scales = torch.randn(N, K, dtype=torch.bfloat16), torch.rand(K // 128, N).half()
    words = torch.randint(2**31, (K // 8, N), dtype=torch.int32)
    zeros, g_idx, blocks = words[: K // 128, : N // 8], torch.randperm(K) // 128, words.view(torch.uint8).view(N, -1)
    for name in ("u4", "u8", "e4m3", "mxfp4", "nvfp4", "q4_k", "q6_k"):
        report(f"nearest {name}", lambda: falchion.quantize(dense, name))  # noqa: B023
    report("GPTQ", lambda: PackedWeight.from_gptq(words, zeros, scales))
    report("GPTQ, act-order", lambda: PackedWeight.from_gptq(words, zeros, scales, g_idx))
    report("AWQ", lambda: PackedWeight.from_awq(words.view(K, -1), zeros, scales))
    report("MXFP4", lambda: PackedWeight.from_mxfp4(blocks, blocks[:, : K // 32]))
    q6_k = torch.zeros(N, K // 256 * 210, dtype=torch.uint8)
    report("GGUF Q6_K", lambda: PackedWeight.from_gguf(q6_k, "Q6_K"))


if __name__ == "__main__":
    main()

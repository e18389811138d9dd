"""Whole models with random weights, stock and converted, in tokens a second. It needs a GPU of 80 GB, and transformers.

Every block is compiled by `torch.compile`, and every step is a CUDA graph. The models' logits are compared too.
"""

import argparse
import copy
import gc

import torch
from decoder import POSITIONS, SHAPES, Decoder
from timing import in_turns
from torch import Tensor

import falchion
from falchion.nn import PackedLinear

# The tokens that a decoding step attends to.
CONTEXT = 512
# The sequences, the new tokens of each, and all of its tokens.
STEPS = {"batch 1": (1, 1, CONTEXT), "batch 32": (32, 1, CONTEXT), "prefill": (1, POSITIONS, POSITIONS)}
# How far two models' logits may differ, as a share of their norm. Each rounds hundreds of times in bf16.
DISAGREEMENT = 0.15
TURNS = 15


def variants(stock: Decoder, packings: list[str]) -> dict[str, Decoder]:
    """They share their dense weights, which are rounded to those of any packed model."""
    models = {"stock": stock}
    for packing in ("bf16", *packings):
        twin = copy.deepcopy(stock, {id(it): it for it in stock.parameters()})
        models[packing] = falchion.convert(twin, None if packing == "bf16" else packing)
        for name, layer in twin.named_modules():
            if isinstance(layer, PackedLinear):
                stock.get_parameter(f"{name}.weight").copy_(layer.packed.dequantize(torch.bfloat16))
    return models


def filled_caches(stock: Decoder, tokens: Tensor) -> list[Tensor]:
    caches = stock.new_caches(*tokens.shape)
    with torch.compiler.set_stance("force_eager"):
        stock(tokens, caches)
    return caches


def captured(model: Decoder, tokens: Tensor, caches: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    model(tokens, caches)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = model(tokens, caches)
    graph.replay()
    return graph, logits.float()


def compare(name: str, layers: int | None) -> bool:
    """Whether the logits agree."""
    do_agree = True
    shape = SHAPES[name]._replace(layers=layers or SHAPES[name].layers)
    with torch.device("cuda"):
        stock = Decoder(shape)
    models = variants(stock, ["u4"] if name == "llama" else [])
    for block in (block for model in models.values() for block in model.blocks):
        block.compile(fullgraph=True, dynamic=False)
    for step, (batch, new, length) in STEPS.items():
        tokens = torch.randint(shape.words, (batch, length), device="cuda")
        caches = filled_caches(stock, tokens)
        tokens = tokens[:, -new:].contiguous()
        graphs, logits = zip(*(captured(model, tokens, caches) for model in models.values()), strict=True)
        seconds = in_turns([graph.replay for graph in graphs], TURNS)
        for variant, own, time in list(zip(models, logits, seconds, strict=True))[1:]:
            apart = float((own - logits[0]).norm() / logits[0].norm())
            do_agree &= apart < DISAGREEMENT
            rates = f"{batch * new / seconds[0]:10.0f} {batch * new / time:10.0f}"
            print(f"{name:6} {variant:8} {step:9} {rates} {seconds[0] / time:9.3f} {apart:6.1%}", flush=True)
    return do_agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=SHAPES, help="only this one")
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a smaller GPU")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_default_dtype(torch.bfloat16)
    # One block's code serves every layer, but each variant and each step has its own.
    torch._dynamo.config.recompile_limit = 64
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'model':6} {'weights':8} {'step':9} {'PyTorch':>10} {'falchion':>10} {'speed-up':>9} {'apart':>6}")
    do_agree = True
    for name in [arguments.model] if arguments.model else SHAPES:
        do_agree &= compare(name, arguments.layers)
        # Compiled blocks keep their models alive.
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
    if not do_agree:
        raise SystemExit(f"some logits are more than {DISAGREEMENT:.0%} apart")


if __name__ == "__main__":
    main()

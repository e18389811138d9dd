"""Epilogues with pairs, matrices, outputs and reductions: the example specs, the recipes, and each kind of product."""

import re
from pathlib import Path

import expressions
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

import falchion

ROOT = Path(__file__).parents[2]
LINEAR = "operation: gemm, arch: sm_90a, types: {a: bf16}, layouts: {a: row, b: column}, tile: 64x64x64, stages: 3"
SWAPPED = "arch: sm_90a, types: {a: bf16}, layouts: {a: row, b: column, d: column}, tile: 128x16x128, stages: 3"
SQUARED_GATE = """epilogue: {name: squared_gate, pairs: halves, outputs: {peak: f32},
    expression: 'peak = absmax_per_row(acc.1); powi(relu(acc.0), 2) * acc.1'}"""


def normal(*shape: int, device: str, scale: float = 1.0) -> Tensor:
    return (scale * torch.randn(shape, device=device)).bfloat16()


def assert_follows(epilogue: falchion.Epilogue, found: object, acc: Tensor, **inputs: Tensor | float) -> None:
    wide = {name: it.double() if isinstance(it, Tensor) else it for name, it in inputs.items()}
    wide |= {name: wide[name][..., None] for name in epilogue.per_row if name in wide and wide[name].dim()}
    d, outputs = getattr(expressions, epilogue.name)(acc=acc, **wide)
    results = found if isinstance(found, tuple) else (found,)
    wanted = [d, *(outputs[name] for name in epilogue.outputs)][-len(results) :]
    for own, exact in zip(results, wanted, strict=True):
        assert own.numel() == exact.numel()
        limits = torch.finfo(own.dtype)
        torch.testing.assert_close(own.double(), exact.view(own.shape), rtol=max(limits.eps, 1e-4), atol=4e-3)


@pytest.mark.parametrize("m", [5, 300])
def test_the_layer_example(device: str, m: int) -> None:
    epilogues = falchion.compile(ROOT / "specs/examples/layer.yaml").epilogues
    x, weight, like = (
        normal(m, 72, device=device),
        normal(256, 72, device=device, scale=0.1),
        normal(m, 256, device=device),
    )
    inputs = {
        "rotary": {"position": torch.arange(m, device=device).float(), "frequency": torch.rand(256, device=device)},
        "add_and_measure": {"stream": like},
        "gelu_forward": {"bias": like[0]},
        "gelu_backward": {"before": like},
    }
    assert set(epilogues) == set(inputs)
    for name, own in inputs.items():
        b = weight.T.contiguous() if name == "gelu_backward" else weight.T
        assert_follows(epilogues[name], epilogues[name](x, b, **own), x.double() @ b.double(), **own)


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_log_sum_exp_takes_huge_logits(device: str, is_traced: bool) -> None:
    compiled = falchion.compile(ROOT / "specs/examples/logsumexp.yaml")
    x, weight = normal(2, 3, 64, device=device, scale=400), normal(1000, 64, device=device)
    x[0, 0], weight[:, 0] = 0, 1
    x[0, 0, 0] = -10_000
    function = torch.compile(lambda: compiled(x, weight.T), fullgraph=True, backend="aot_eager")
    found, wanted = function() if is_traced else compiled(x, weight.T), (x.double() @ weight.double().T).logsumexp(-1)
    assert found.dtype == torch.float32 and wanted.min() < -9000 and wanted.max() > 9000
    torch.testing.assert_close(found.double(), wanted, rtol=1e-5, atol=0)


def test_each_recipe_computes_what_it_says(device: str) -> None:
    blocks = re.findall(
        r"^```yaml\n(epilogue:.*?)^```", (ROOT / "docs/recipes.md").read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    assert len(blocks) >= 4
    x, weight = normal(70, 40, device=device), normal(128, 40, device=device, scale=0.4)
    known = {
        "bias": weight[:, 0],
        "limit": 3.0,
        "scale": torch.tensor(8.0, device=device),
        "c": torch.randn(70, 128, device=device),
    }
    for block in blocks:
        (epilogue,) = falchion.compile(
            f"kernels:\n- <<: {{{LINEAR}}}\n  " + block.replace("\n", "\n  ")
        ).epilogues.values()
        names = [*epilogue.per_row, *epilogue.per_column, *epilogue.scalars, *["c"] * ("{c:" in block)]
        own = {name: known[name] for name in names}
        assert_follows(epilogue, epilogue(x, weight.T, **own), x.double() @ weight.double().T, **own)


@pytest.mark.usefixtures("used_memory")
def test_packed_weights_and_groups_take_an_epilogue(device: str) -> None:
    entries = [
        f"{{operation: {it}, {SWAPPED}, weights: [none, u4], {SQUARED_GATE}}}" for it in ("gemm", "grouped_gemm")
    ]
    (epilogue,) = falchion.compile(f"kernels: [{', '.join(entries)}]").epilogues.values()
    x, weights = normal(9, 128, device=device), normal(3, 2, 80, 128, device=device, scale=0.1)
    gate, up = (falchion.quantize(it, "u4") for it in weights[0])
    dense = torch.cat([it.dequantize(x.dtype) for it in (gate, up)])
    acc = x.double() @ dense.double().T
    assert_follows(epilogue, epilogue(x, gate, up=up), acc)
    assert_follows(epilogue, epilogue(x, dense[:80].T, up=dense[80:].clone().T), acc)

    experts, offs = weights.flatten(1, 2).mT, torch.tensor([4, 4, 9], dtype=torch.int32, device=device)
    acc = torch.cat([x[:4].double() @ experts[0].double(), x[4:].double() @ experts[2].double()])
    assert_follows(epilogue, epilogue(x, experts, offs=offs), acc)
    acc[6:] = 0
    assert_follows(epilogue, epilogue(x, experts, offs=offs.clamp(max=6)), acc)
    with pytest.raises(ValueError, match="argument `b`"):
        epilogue(x, experts)


def test_a_convolution_takes_an_element_wise_epilogue(device: str) -> None:
    keys = "name: gelu_forward, per_column: [bias], outputs: {before: d},"
    keys += "expression: 'before = acc + bias; gelu_erf(acc + bias)'"
    entry = LINEAR.replace("gemm", "conv2d, conv_kind: fprop")
    (epilogue,) = falchion.compile(f"kernels: [{{{entry}, epilogue: {{{keys}}}}}]").epilogues.values()
    x, weight = normal(2, 64, 9, 7, device=device), normal(24, 64, 3, 3, device=device, scale=0.05)
    found = tuple(it.movedim(1, -1) for it in epilogue.conv(x, weight, 2, 1, bias=weight[:, 0, 0, 0]))
    acc = F.conv2d(x.double(), weight.double(), None, 2, 1).movedim(1, -1).contiguous()
    assert_follows(epilogue, found, acc, bias=weight[:, 0, 0, 0])

"""Converted layers on a trained model's weights and activations, which have outliers that random ones lack.

They are the first layers of HuggingFaceTB/SmolLM2-135M-Instruct (Apache-2.0), reading this project's licence. The first
run downloads the model and records them under `target/`; a machine with no network can be given that file.
"""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import falchion

MODEL, LAYERS, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 3, 200
ROOT = Path(__file__).parents[2]
RECORD = ROOT / "target" / "python" / "smollm2.pt"
# Each module's input and parameters.
Record = dict[str, tuple[Tensor, dict[str, Tensor]]]


class Block(nn.Module):
    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.gate, self.up, self.down = (dense(state[f"{name}_proj.weight"]) for name in ("gate", "up", "down"))

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


def dense(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(*reversed(weight.shape), bias=False, device="meta")
    layer.weight = nn.Parameter(weight.clone())
    return layer


@torch.no_grad()
def recorded() -> Record:
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16)
    del model.layers[LAYERS:]
    record: Record = {}
    for name, module in model.named_modules():
        if name.endswith((".mlp", ".q_proj", ".k_proj", ".v_proj", ".o_proj")):
            state = {key: it.clone() for key, it in module.state_dict().items()}
            module.register_forward_pre_hook(lambda _, args, n=name, s=state: record.update({n: (args[0].clone(), s)}))
    text = " ".join((ROOT / "LICENSE-APACHE").read_text().split())
    model(transformers.AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[:, :TOKENS])
    return record


@pytest.fixture(scope="module")
def record() -> Record:
    if not RECORD.exists():
        RECORD.parent.mkdir(parents=True, exist_ok=True)
        torch.save(recorded(), RECORD.with_suffix(".part"))
        RECORD.with_suffix(".part").replace(RECORD)
    return torch.load(RECORD)


@pytest.mark.parametrize("weights", [None, "u4", "u8", "mxfp4"])
@torch.no_grad()
def test_a_converted_layer_is_as_close_to_f64_as_the_stock_one(
    record: Record, device: str, weights: str | None
) -> None:
    """Packed weights are held against the stock layer with their dequantised values."""
    assert len(record) == 5 * LAYERS
    for name, (inputs, state) in record.items():
        stock = (dense(state["weight"]) if "weight" in state else Block(state)).to(device)
        ours = falchion.convert(copy.deepcopy(stock), weights)
        for key, layer in ours.named_modules():
            if isinstance(layer, falchion.nn.PackedLinear):
                stock.get_submodule(key).weight.copy_(layer.packed.dequantize())
        # A step of decoding, and a prompt. The first token has the largest outliers.
        for x in (inputs[:, :16].to(device), inputs.to(device)):
            exact = copy.deepcopy(stock).double()(x.double())
            errors = [((it(x) - exact).norm(dim=-1) / exact.norm(dim=-1)).mean() for it in (ours, stock)]
            assert errors[0] <= 1.02 * errors[1], name

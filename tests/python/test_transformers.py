"""`falchion.convert` on small models of transformers' own classes."""

import copy
import pickle
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn

import falchion
from falchion import _runner

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 96, "hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
DECODER = {**SIZES, "intermediate_size": 128, "num_key_value_heads": 1, "head_dim": 64}
# Each model's head and configuration. Large weights reach gpt-oss's clamps.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("CausalLM", DECODER),
    "qwen3_moe": ("CausalLM", {**DECODER, "moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 4}),
    "gpt_oss": ("CausalLM", {**DECODER, "num_local_experts": 4, "num_experts_per_tok": 4, "swiglu_limit": 0.2}),
    "gpt2": ("CausalLM", {**SIZES, "bos_token_id": 1, "eos_token_id": 2}),
    "bert": ("MaskedLM", {**SIZES, "intermediate_size": 128}),
}
each_model = pytest.mark.parametrize("name", MODELS)


def head(name: str) -> Any:  # noqa: ANN401
    return getattr(transformers, f"AutoModelFor{MODELS[name][0]}")


def stock_model(name: str, device: str) -> Any:  # noqa: ANN401
    """Every token goes to every expert, so that rounding changes no routing."""
    model = head(name).from_config(transformers.AutoConfig.for_model(name, **MODELS[name][1]))
    for key, parameter in model.named_parameters():
        if key.endswith("bias"):
            nn.init.normal_(parameter, std=0.1)
    return model.to(device, torch.bfloat16).eval()


def tokens(device: str) -> Tensor:
    return torch.randint(3, 96, (2, 9), generator=torch.Generator().manual_seed(0)).to(device)


def results(model: Any, device: str) -> list[Tensor]:  # noqa: ANN401
    """The logits, and all the gradients as one."""
    logits = model(tokens(device)).logits
    gradients = torch.autograd.grad(logits.float().square().mean(), list(model.parameters()))
    return [logits.detach().double(), torch.cat([it.double().flatten() for it in gradients])]


def stock_products(model: nn.Module, device: str) -> set[str]:
    """The classes of the innermost layers that run one of PyTorch's products."""
    found, running = set(), []
    hooks = [it.register_forward_pre_hook(lambda own, _: running.append(own)) for it in leaves(model)]
    hooks += [it.register_forward_hook(lambda *_: running.clear()) for it in leaves(model)]

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # noqa: ANN401
            if running and getattr(function, "__name__", "") in ("linear", "addmm", "bmm", "_grouped_mm"):
                found.add(type(running[-1]).__name__)
            return function(*args, **kwargs or {})

    with torch.no_grad(), Spy():
        model(tokens(device))
    for hook in hooks:
        hook.remove()
    return found


def leaves(model: nn.Module) -> list[nn.Module]:
    return [it for it in model.modules() if it._parameters]


@each_model
def test_every_layer_is_converted_and_as_exact_as_before(name: str, device: str) -> None:
    stock = stock_model(name, device)
    assert falchion.unconverted(stock)
    model = falchion.convert(falchion.convert(copy.deepcopy(stock)))
    assert falchion.unconverted(model) == {}
    assert any(isinstance(it, falchion.nn.GatedMLP) for it in model.modules()) == (name == "llama")
    assert all(it.endswith("Router") for it in stock_products(model, device))
    wide = copy.deepcopy(stock).float()
    exact, theirs = results(wide, device), results(stock, device)
    for twin in (model, pickle.loads(pickle.dumps(model))):
        with torch.no_grad():
            unsaved = twin(tokens(device)).logits.double()
        for ours, their, wanted in zip([*results(twin, device), unsaved], theirs * 2, exact * 2, strict=False):
            assert (ours - wanted).norm() < 1.5 * (their - wanted).norm()


@each_model
def test_a_converted_model_is_saved_as_the_stock_one(name: str, device: str, tmp_path: Path) -> None:
    stock = stock_model(name, device)
    stock.save_pretrained(tmp_path / "stock")
    falchion.convert(copy.deepcopy(stock)).save_pretrained(tmp_path / "converted")
    for file in ("model.safetensors", "config.json"):
        assert (tmp_path / "converted" / file).read_bytes() == (tmp_path / "stock" / file).read_bytes()


@pytest.mark.parametrize("name", [name for name, (task, _) in MODELS.items() if task == "CausalLM"])
def test_generate_picks_what_the_stock_model_finds_likeliest(name: str, device: str) -> None:
    stock, prompt = stock_model(name, device), tokens(device)
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False, "pad_token_id": 0}
    text = falchion.convert(copy.deepcopy(stock)).generate(prompt, attention_mask=torch.ones_like(prompt), **options)
    logits = stock(text).logits[:, -5:-1].float()
    assert (logits[..., 3:].amax(-1) - logits.gather(-1, text[:, -4:, None])[..., 0]).max() < 0.03


@each_model
@pytest.mark.filterwarnings("ignore:these layers keep dense weights")
@torch.no_grad()
def test_packed_weights_compute_what_their_values_do(name: str, device: str) -> None:
    stock = stock_model(name, device)
    model = falchion.convert(copy.deepcopy(stock), "u4")
    packed = {key: it.packed for key, it in model.named_modules() if isinstance(it, falchion.nn.PackedLinear)}
    dense = [key for key, it in model.named_parameters() if it.dim() > 1 and it.is_floating_point()]
    assert all(any(word in key for word in ("embed", "wte", "wpe", "router", "gate.", "bias")) for key in dense)
    for key, weight in packed.items():
        is_experts = weight.dim() == 3
        own = stock.get_parameter(key if is_experts else f"{key}.weight")
        own = own.mT if name == "gpt2" or (is_experts and name == "gpt_oss") else own
        own.copy_(weight.dequantize())
    wanted = stock(tokens(device)).logits.float()
    for twin in (model, pickle.loads(pickle.dumps(model))):
        assert (twin(tokens(device)).logits - wanted).norm() < 0.015 * wanted.norm()


@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss"])
def test_float32_experts_follow_autocast(name: str, device: str) -> None:
    stock = stock_model(name, device).float()
    layers = [it.model.layers[0].mlp.experts for it in (stock, falchion.convert(copy.deepcopy(stock)))]
    x, weights = torch.randn(5, 128, device=device), torch.rand(5, 2, device=device)
    ids = torch.rand(5, 4, device=device).topk(2).indices
    wanted = layers[0](x, ids, weights)
    assert torch.equal(layers[1](x, ids, weights), wanted)
    with torch.autocast(device, torch.bfloat16):
        found = layers[1](x, ids, weights)
    assert found.dtype == torch.float32 and 0 < (found - wanted).norm() < 0.02 * wanted.norm()


@pytest.mark.parametrize(
    ("change", "weights"), [("setting", None), ("setting", "u4"), ("module", None), ("gate", None)]
)
@torch.no_grad()
def test_experts_follow_later_changes_to_their_gate(change: str, weights: str | None, device: str) -> None:
    torch.compiler.reset()
    stock = stock_model("qwen3_moe", device).model.layers[0].mlp.experts
    stock.act_fn = nn.LeakyReLU(0.0)
    layer = falchion.convert(copy.deepcopy(stock), weights)
    for name in ("gate_up_proj", "down_proj") if weights else ():
        getattr(stock, name).copy_(getattr(layer, name).packed.dequantize())
    twins = [layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    shares, ids = torch.rand(5, 4, device=device).bfloat16().topk(2)
    x = torch.randn(5, 128, device=device).bfloat16()

    def check(is_whole: bool) -> None:
        wanted = stock(x, ids, shares).float()
        for it in (*twins, compiled):
            with _runner.recording() as calls:
                assert (it(x, ids, shares) - wanted).norm() < 0.02 * wanted.norm()
            assert any(call.form.kind == "moe" for call in calls) == is_whole

    check(True)
    for it in (stock, *twins):
        if change == "setting":
            it.act_fn.negative_slope = 0.5
        elif change == "module":
            it.act_fn = nn.Tanh()
        else:
            it._apply_gate = lambda both: both[:, :128]
            # Dynamo has no guard against a method that is replaced.
            torch.compiler.reset()
    check(False)

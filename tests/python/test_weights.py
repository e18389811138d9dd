"""Quantised weights: products, gradients, layers, saving and mistakes."""

import copy
import io
import pickle
from collections.abc import Callable

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import prune

import falchion
from falchion import PackedWeight

BF16, F16 = torch.bfloat16, torch.float16
NAMES = ["u4", "u4_g32", "u4_wide", "u8", "u8_wide", "e4m3", "mxfp4", "nvfp4", "q4_0", "q8_0", "q4_k", "q5_k", "q6_k"]


def assert_near(found: Tensor, wanted: Tensor) -> None:
    """Within a few roundings of the largest element."""
    allowed = 2 * torch.finfo(found.dtype).eps * wanted.abs().max().item()
    torch.testing.assert_close(found.double(), wanted.double(), rtol=0, atol=allowed)


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("name", NAMES)
def test_linear_multiplies_the_dequantised_weights(device: str, name: str, dtype: torch.dtype) -> None:
    dense, x, bias = (torch.randn(shape, device=device).to(dtype) for shape in ((75, 300), (2, 9, 300), (75,)))
    weight = falchion.quantize(dense, name)
    assert (weight.shape, weight.device, weight.dequantize().dtype) == ((75, 300), x.device, torch.float32)
    assert (weight.dequantize() - dense).norm() < (0.03 if "8" in name or name == "e4m3" else 0.13) * dense.norm()
    wanted = F.linear(x.double(), weight.dequantize(dtype).double(), bias.double())
    residual = torch.randn_like(wanted).to(dtype)
    assert_near(falchion.linear(x, weight, bias), wanted)
    assert_near(falchion.linear(x, weight, bias, activation="gelu"), F.gelu(wanted))
    fused = F.silu(wanted) + residual
    assert_near(falchion.linear(x, weight, bias, activation="silu", residual=residual, out=residual), fused)
    assert falchion.linear(x[:0], weight).shape == (0, 9, 75)


def test_gradients_reach_all_but_the_weights(device: str) -> None:
    weight = falchion.quantize(torch.randn(40, 192, device=device), "u4", group_size=64)
    inputs = [torch.randn(shape, device=device).to(BF16).requires_grad_() for shape in ((5, 192), (40,), (5, 40))]
    x, bias, residual = wide = [it.detach().double().requires_grad_() for it in inputs]
    wanted = F.relu(F.linear(x, weight.dequantize(BF16).double(), bias)) + residual
    found = falchion.linear(inputs[0], weight, inputs[1], activation="relu", residual=inputs[2])
    grad = torch.randn_like(found)
    for own, other in zip(
        torch.autograd.grad(found, inputs, grad), torch.autograd.grad(wanted, wide, grad), strict=True
    ):
        assert_near(own, other)


def test_experts_are_packed_together(device: str) -> None:
    experts = falchion.quantize(torch.randn(3, 72, 160, device=device), "mxfp4")
    x, offs = torch.randn(30, 160, device=device).to(BF16), torch.tensor([7, 7, 30], dtype=torch.int32, device=device)
    values = experts.dequantize().double()
    wanted = torch.cat([x[:7].double() @ values[0].T, x[7:].double() @ values[2].T])
    assert_near(falchion.grouped_mm(x, experts, offs=offs), wanted)


def through_a_file(value: object, **options: object) -> object:
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("shape", [(70, 200), (1, 70, 200), (2, 3, 130), (0, 128)])
def test_saved_weights_come_back_the_same(device: str, shape: tuple[int, ...]) -> None:
    weight = falchion.quantize(torch.randn(shape, device=device), "q5_k")
    saved = weight.to_saved()
    assert saved.device.type == "cpu" and bytes(saved.flatten()[:16].tolist()) == b"falchion weights"
    twins = pickle.loads(pickle.dumps(weight)), through_a_file(weight), copy.deepcopy(weight)
    for twin in (*twins, PackedWeight.from_saved(saved).to(device)):
        assert (twin.packing, twin.shape, twin.device) == ("q5_k", shape, weight.device)
        assert torch.equal(twin.data, weight.data)
    assert through_a_file(weight, map_location="cpu").device.type == "cpu"


def two_layers(device: str) -> nn.Sequential:
    return nn.Sequential(nn.Linear(256, 136), nn.Tanh(), nn.Linear(136, 24, bias=False)).to(device, BF16)


def test_a_converted_model_is_stored_and_loaded(device: str) -> None:
    model, x = two_layers(device), torch.randn(6, 256, device=device).to(BF16)
    stock, first = copy.deepcopy(model), model[0]
    assert falchion.convert(model, weights="u4", group_size=32) is model and model[0] is first
    assert falchion.unconverted(model) == {} and "PackedLinear(in_features=256" in repr(model)
    assert [name for name, it in model.named_parameters() if it.requires_grad] == ["0.bias"]
    for index in (0, 2):
        stock[index].weight.data = model[index].packed.dequantize(BF16)
    wanted = model(x)
    assert_near(wanted, stock(x))

    state = through_a_file(model.state_dict())
    other, empty = falchion.convert(two_layers(device), "u8"), falchion.convert(two_layers("meta"), "u4", group_size=32)
    other.load_state_dict(state)
    empty.load_state_dict(state, assign=True)
    for twin in (
        other,
        empty.to(device),
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        model.cpu().to(device),
    ):
        assert torch.equal(twin(x), wanted)
    assert torch.equal(torch.compile(model, fullgraph=True, backend="aot_eager")(x), wanted)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), wanted)
    with pytest.raises(RuntimeError, match="0.weight is not a packed weight"):
        model.load_state_dict(stock.state_dict())


def test_tied_layers_share_their_packed_weight(device: str) -> None:
    model = nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 128)).to(device, BF16)
    model[1].weight = model[0].weight
    falchion.convert(model, weights="u4")
    assert model[1].weight is model[0].weight and model[0].weight.dtype == torch.uint8


def test_layers_that_stay_dense_are_listed(device: str) -> None:
    plain = {name: nn.Linear(32, 32) for name in ("head", "pruned", "router", "packed")}
    others = {"embedding": nn.Embedding(32, 32), "experts": nn.ParameterList([torch.ones(2, 32, 32)])}
    model = nn.ModuleDict({**plain, **others, "block": nn.TransformerEncoderLayer(32, 2, 32)}).to(device, BF16)
    model.head.weight = model.embedding.weight
    prune.l1_unstructured(model.pruned, "weight", 0.5)
    with pytest.warns(UserWarning) as caught:
        falchion.convert(model, weights="u4", skip=["rout*"])
    dense = str(caught[-1].message)
    assert all(f"  {name}" in dense for name in ("head", "pruned", "experts", "block.linear1")) and "rout" not in dense
    assert [name for name, it in model.named_modules() if isinstance(it, falchion.nn.PackedLinear)] == ["packed"]
    assert type(model.router) is falchion.nn.Linear and model.head.weight is model.embedding.weight


@pytest.mark.parametrize("pattern", ["tower", "tow*r", "*.0", "tower.0.0"])
def test_skipping_a_block_spares_all_within_it(device: str, pattern: str) -> None:
    shared = nn.Linear(32, 32)
    tower = nn.Sequential(nn.Sequential(nn.Sequential(nn.Linear(32, 32), shared)))
    model = nn.ModuleDict({"alias": shared, "tower": tower, "tower_head": nn.Linear(32, 32)}).to(device, BF16)
    falchion.convert(model, weights="u4", skip=[pattern])
    assert [name for name, it in model.named_modules() if isinstance(it, falchion.nn.PackedLinear)] == ["tower_head"]


def test_a_dense_weight_is_not_saved_as_a_packed_one(device: str) -> None:
    layer = falchion.convert(nn.Linear(128, 64, device=device), weights="u4")
    layer.weight = nn.Parameter(torch.ones(64, 128, device=device))
    with pytest.raises(TypeError, match="replaced by torch.float32"):
        layer.state_dict()


def test_a_model_that_cannot_be_packed_is_left_whole(device: str) -> None:
    model = two_layers(device)
    model[2].double()
    with pytest.raises(TypeError, match="model.2.weight.*float64"):
        falchion.convert(model, weights="u4")
    assert type(model[0]) is nn.Linear and model[0].weight.dtype == BF16


def new(*shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device="meta")


def gptq(groups: int = 2, **options: object) -> PackedWeight:
    return PackedWeight.from_gptq(new(32, 64), new(groups, 8), new(groups, 64, dtype=F16), **options)


MISTAKES: dict[str, Callable[[], object]] = {
    "`qzeros`.*2 x 8.*2 x 16": lambda: gptq(bits=8, group_size=64),
    "`scales`.*2 x 64.*4 x 64": lambda: gptq(group_size=64),
    "`bits`.*4 or 8": lambda: gptq(bits=3),
    "`group_size`.*state it": lambda: gptq(groups=5),
    "`checkpoint_format`": lambda: gptq(checkpoint_format="marlin"),
    "`g_idx`.*entry 2 is 2": lambda: gptq(g_idx=torch.arange(256)),
    "`qweight`.*type list": lambda: PackedWeight.from_awq([], new(1, 1), new(1, 8)),
    "`weight_scale_2`": lambda: PackedWeight.from_nvfp4(new(8, 8), new(8, 1)),
    "`kind`.*q4_k": lambda: PackedWeight.from_gguf(new(8, 84, dtype=torch.uint8), "Q2_K"),
    "`weights`.*mxfp4": lambda: falchion.quantize(new(8, 8, dtype=F16), "int4"),
    "`group_size`.*multiple of 32": lambda: falchion.quantize(new(8, 80, dtype=F16), group_size=20),
    "`weight`.*cpu": lambda: falchion.quantize(torch.zeros(8, 8)),
    "`model.0.weight`.*cpu": lambda: falchion.convert(two_layers("cpu"), weights="u4"),
    "`skip`.*lm_head": lambda: falchion.convert(two_layers("meta"), weights="u4", skip="lm_head"),
    "`g_idx`.*meta": lambda: gptq(g_idx=new(256)),
    "`saved`": lambda: PackedWeight.from_saved(torch.zeros(99, dtype=torch.uint8)),
    "`weight`.*must be 255": lambda: falchion.linear(new(255, dtype=F16), gptq()),
    "`x`.*float32": lambda: falchion.linear(new(256, dtype=torch.float32), gptq()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_argument(message: str) -> None:
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()

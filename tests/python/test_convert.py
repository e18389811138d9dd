"""`falchion.convert` and `falchion.nn.Linear`."""

import copy
import pickle
import warnings

import pytest
import torch
from torch import nn

import falchion


def tied_model() -> nn.Module:
    model = nn.Sequential(nn.Embedding(11, 8), nn.Sequential(nn.Linear(8, 8), nn.Tanh()), nn.Linear(8, 11, bias=False))
    model[2].weight = model[0].weight
    return model


def test_layers_stay_the_same_objects_with_the_same_state() -> None:
    model = tied_model()
    layers, state = list(model.modules()), model.state_dict(keep_vars=True)
    assert falchion.unconverted(model) == dict.fromkeys(["1.0", "2"], "it has not been converted yet")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert falchion.convert(falchion.convert(model)) is model
    assert falchion.unconverted(model) == {}
    assert list(model.modules()) == layers
    assert [(name, id(it)) for name, it in model.state_dict(keep_vars=True).items()] == [
        (name, id(it)) for name, it in state.items()
    ]
    assert repr(model).count("falchion.nn.Linear(") == 2
    assert type(falchion.convert(nn.Linear(2, 2))) is falchion.nn.Linear


def test_copies_compute_what_the_stock_model_does(device: str) -> None:
    stock, model = tied_model().to(device, torch.float64), falchion.convert(tied_model())
    model.to(device, torch.float64).load_state_dict(stock.state_dict())
    tokens = torch.randint(11, (3, 5), device=device)
    stock(tokens).square().sum().backward()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        assert twin[2].weight is twin[0].weight
        logits = twin(tokens)
        assert "Falchion" in logits.grad_fn.name()
        logits.square().sum().backward()
        torch.testing.assert_close(*([it.grad for it in each.parameters()] for each in (twin, stock)))


def test_hooks_still_run(device: str) -> None:
    layer, x = nn.Linear(8, 4, device=device), torch.randn(3, 8, device=device)
    layer.register_forward_pre_hook(lambda _, args: 2 * args[0])
    layer.register_forward_hook(lambda _, args, output: output + 1)
    wanted = layer(x)
    torch.testing.assert_close(falchion.convert(layer)(x), wanted)


def test_layers_that_it_cannot_serve_are_left_and_listed() -> None:
    patched = nn.Linear(2, 2)
    patched.forward = lambda x: x
    others = {
        "complex": nn.Linear(2, 2, dtype=torch.complex64),
        "lazy": nn.LazyLinear(2),
        "normed": nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)),
        "patched": patched,
        "conv": nn.Conv2d(1, 1, 1, dtype=torch.float64),
        "recurrent": nn.GRUCell(2, 2),
        "attention": nn.MultiheadAttention(4, 2),
    }
    model = nn.ModuleDict({**others, "plain": nn.Linear(2, 2)})
    with pytest.warns(UserWarning, match="patched: its forward has been replaced"):
        falchion.convert(model)
    assert list(falchion.unconverted(model)) == [*others, "attention.out_proj"]
    assert [name for name, it in model.named_modules() if isinstance(it, falchion.nn.Linear)] == ["plain"]

"""Finds a model's gated blocks by what they compute, whatever their class and their layers' names."""

import itertools

import torch
from torch import Tensor, nn

from falchion._probe import gate_between, stand_in, values, watch
from falchion._twins import adopt
from falchion.nn._gated import GatedMLP, Roles


class Probe(nn.Module):
    """Stands in for a linear layer, with values of every size, so that a clamp shows."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.values = values(layer.out_features)
        self.inputs: list[Tensor] = []

    def forward(self, input: Tensor) -> Tensor:
        self.inputs.append(input.clone())
        return self.values.clone()


def fuse_blocks(model: nn.Module) -> None:
    """Makes each block that is `down(activation(gate(x)) * up(x))` a `GatedMLP` as well as what it was."""
    for block in list(model.modules()):
        if is_candidate(block) and (roles := find_roles(block, False)) and roles == find_roles(block, True):
            vars(block)["_roles"] = roles._replace(watched=watch(block, linear_layers(block)))
            adopt(block, GatedMLP)


def linear_layers(block: nn.Module) -> dict[str, nn.Linear]:
    return {name: it for name, it in block.named_children() if isinstance(it, nn.Linear)}


def is_candidate(block: nn.Module) -> bool:
    """Two or three linear layers, and at most an activation beside them."""
    others = [it for it in block.children() if not isinstance(it, nn.Linear)]
    if isinstance(block, GatedMLP) or len(others) > 1 or len(block._modules) - len(others) not in (2, 3):
        return False
    has_state = any(it._parameters or it._buffers for it in (block, *others))
    has_more = any(it._modules or it._forward_hooks or it._forward_pre_hooks for it in others)
    return not (has_state or has_more or "forward" in vars(block) or any(isinstance(it, nn.Dropout) for it in others))


def find_roles(block: nn.Module, is_training: bool) -> Roles | None:
    """Runs a copy of the block whose linear layers are probes."""
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            layers = linear_layers(block)
            probes, twin = {name: Probe(it) for name, it in layers.items()}, stand_in(block)
            twin._modules.update(probes)
            nn.Module.train(twin, is_training)
            for width in {it.in_features for it in layers.values()}:
                for probe in probes.values():
                    probe.inputs.clear()
                x = values(width)
                if roles := match(x, twin.forward(x.clone()), probes):
                    return roles
    except Exception:  # noqa: BLE001 - whatever else it needs, it is no such block
        return None
    return None


def match(x: Tensor, result: Tensor, probes: dict[str, Probe]) -> Roles | None:
    if any(len(probe.inputs) != 1 for probe in probes.values()):
        return None
    for *first, down in itertools.permutations(probes):
        if not (torch.equal(result, probes[down].values) and all(torch.equal(probes[it].inputs[0], x) for it in first)):
            continue
        hidden, both = probes[down].inputs[0], torch.cat([probes[name].values for name in first], -1)
        if (gate := gate_between(both, hidden)) and not (gate.interleaved and len(first) > 1):
            return Roles(first[0], first[1] if len(first) > 1 else None, down, *gate)
    return None

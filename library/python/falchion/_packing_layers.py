"""Chooses the layers of a model that can have quantised weights, and packs them."""

from collections import defaultdict
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from falchion import _transformers
from falchion._block_scaled import BlockScaled
from falchion._checks import check_dtype, check_on_gpu
from falchion._packed import DENSE_TYPES, PackedWeight
from falchion.nn._linear import frozen, quantized_class

Pack = Callable[[Tensor], PackedWeight | BlockScaled]


def pack_model(model: nn.Module, layers: dict[str, nn.Module], skip: Collection[str], pack: Pack) -> dict[str, str]:
    """Packs those of its convertible `layers` that allow it, and says why any other matrix stays dense unasked.

    Every layer is checked before any changes. Each dense weight is then let go as soon as it is packed.
    """
    spared = skipped(model, skip)
    names = [name for name, layer in model.named_modules() if id(layer) not in spared]
    reasons = {name: why for name in names if (why := obstacle(model, name, name in layers))}
    chosen = {name: layers[name] for name in names if name in layers and name not in reasons}
    kept = {id(it) for name, own in model.named_modules() if name not in chosen for it in own.parameters(False)}
    tied = defaultdict(list)
    for name, layer in chosen.items():
        dense = {key: it for key, it in _transformers.matrices(layer).items() if key in layer._parameters}
        if any(id(getattr(layer, key)) in kept for key in dense):
            reasons[name] = "its weight is tied to a dense one"
            continue
        for key, is_transposed in dense.items():
            check_weight(".".join(filter(None, ("model", name, key))), getattr(layer, key), is_transposed, pack)
            tied[id(getattr(layer, key)), is_transposed].append((layer, key))
    for (_, is_transposed), sharers in tied.items():
        packed = pack(as_linear(getattr(*sharers[0]), is_transposed))
        # The layers share its parameters.
        vars(packed).update({name: frozen(it) for name, it in vars(packed).items() if isinstance(it, Tensor)})
        for layer, key in sharers:
            if key == "weight":
                layer.__class__ = quantized_class(packed)
                layer.packed = packed  # type: ignore[assignment]
            else:
                delattr(layer, key)
                layer.add_module(key, quantized_class(packed)(packed))
    return reasons


def skipped(model: nn.Module, skip: Collection[str]) -> set[int]:
    """The ids of the modules that a pattern matches by any of their names, and of all within those."""
    named, spared = list(model.named_modules(remove_duplicate=False)), set[int]()
    for pattern in skip:
        blocks = [block for name, block in named if fnmatchcase(name, pattern)]
        if not blocks:
            raise ValueError(f"argument `skip`: no layer's whole name matches {pattern!r}; * stands for any text")
        spared.update(id(layer) for block in blocks for layer in block.modules())
    return spared


def obstacle(model: nn.Module, name: str, is_convertible: bool) -> str | None:
    layer, parent = model.get_submodule(name), model.get_submodule(name.rpartition(".")[0])
    own = dict(layer.named_parameters(recurse=False))
    if not is_convertible:
        has_matrix = any(it.dim() > 1 and it.is_floating_point() for it in own.values() if not nn.parameter.is_lazy(it))
        return f"it is a {type(layer).__name__}" if has_matrix and not isinstance(layer, nn.Embedding) else None
    if any(name not in own and name not in layer._modules for name in _transformers.matrices(layer)):
        return "its weight is computed from other parameters"
    return "its parent multiplies by its weight itself" if isinstance(parent, nn.TransformerEncoderLayer) else None


def as_linear(weight: Tensor, is_transposed: bool) -> Tensor:
    return weight.mT if is_transposed else weight


def check_weight(name: str, weight: Tensor, is_transposed: bool, pack: Pack) -> None:
    if type(weight) is not nn.Parameter:
        raise TypeError(f"argument `{name}`: it is a {type(weight).__name__}; quantise before sharding or tracing")
    check_dtype(name, weight.dtype, DENSE_TYPES)
    if not weight.is_meta:
        check_on_gpu(name, weight, name, weight)
    pack(as_linear(torch.empty_like(weight, device="meta"), is_transposed))

"""Layers that run on falchion."""

from falchion.nn._gated import GatedMLP, Roles
from falchion.nn._linear import Linear, PackedLinear, ScaledLinear
from falchion.nn._moe import ExpertLinear, MoE

__all__ = ["GatedMLP", "Linear", "MoE", "PackedLinear", "ScaledLinear"]

# Pickles name them, so they name what is public.
for _layer in (ExpertLinear, GatedMLP, Linear, MoE, PackedLinear, Roles, ScaledLinear):
    _layer.__module__ = __name__

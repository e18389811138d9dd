"""Layers that run on falchion."""

from falchion.nn._conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from falchion.nn._gated import GatedMLP, Roles
from falchion.nn._linear import Linear, PackedLinear, ScaledLinear
from falchion.nn._moe import ExpertLinear, MoE

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "GatedMLP",
    "Linear",
    "MoE",
    "PackedLinear",
    "ScaledLinear",
]

# Pickles name them, so they name what is public.
for _name in (*__all__, ExpertLinear.__name__, Roles.__name__):
    globals()[_name].__module__ = __name__

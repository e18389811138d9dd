"""Generated GEMM and convolution kernels for NVIDIA GPUs, on PyTorch's tensors."""

import torch.distributed

from falchion import _native, nn
from falchion._array import array_matmul
from falchion._blas3 import hemm, her2k, herk, symm, syr2k, syrk, trmm
from falchion._block_scaled import BlockScaled, block_quantize
from falchion._cap import max_sms, set_max_sms
from falchion._conv import conv1d, conv2d, conv3d
from falchion._conv_transpose import conv_transpose1d, conv_transpose2d, conv_transpose3d
from falchion._convert import convert, unconverted
from falchion._custom import Epilogue
from falchion._eight_bit import int_mm, scaled_mm
from falchion._gated import gated_linear
from falchion._gpu import allow_bf16x6
from falchion._grouped import grouped_mm
from falchion._linear import linear
from falchion._matmul import matmul
from falchion._moe import moe
from falchion._packed import PackedWeight
from falchion._quantize import quantize
from falchion._routing import Routing, moe_combine, moe_route
from falchion._scaled_linear import scaled_linear
from falchion._sparse import SparseMatrix, compress, sparse_linear, sparse_mm
from falchion._spec import Compiled, compile
from falchion._tuning import load_tuning, tune

if torch.distributed.is_available():
    from falchion import _sharding as _sharding

__version__ = _native.VERSION

__all__ = [
    "BlockScaled",
    "Compiled",
    "Epilogue",
    "PackedWeight",
    "Routing",
    "SparseMatrix",
    "allow_bf16x6",
    "array_matmul",
    "block_quantize",
    "compile",
    "compress",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "gated_linear",
    "grouped_mm",
    "hemm",
    "her2k",
    "herk",
    "int_mm",
    "linear",
    "load_tuning",
    "matmul",
    "max_sms",
    "moe",
    "moe_combine",
    "moe_route",
    "nn",
    "quantize",
    "scaled_linear",
    "scaled_mm",
    "set_max_sms",
    "sparse_linear",
    "sparse_mm",
    "symm",
    "syr2k",
    "syrk",
    "trmm",
    "tune",
    "unconverted",
]

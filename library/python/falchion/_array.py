"""Products of matrices that lie anywhere, in one launch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from falchion._checks import COMPLEX, FLOATS, check_dtype, check_matrices, check_same_dtype, check_shape, check_tensor
from falchion._description import Call, Form, Operand, operand
from falchion._operator import Operator


def array_matmul(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    """`torch.stack(a) @ torch.stack(b)`, without the copies. It has no gradient, and cannot be captured in a graph."""
    for name, tensors in (("a", a), ("b", b)):
        if not isinstance(tensors, (list, tuple)):
            raise TypeError(f"argument `{name}`: it is of type {type(tensors).__name__}, but it must be a list")
        for tensor in tensors:
            check_tensor(name, tensor)
    if not a or len(a) != len(b):
        raise ValueError(f"argument `b`: it has {len(b)} matrices and `a` has {len(a)}; give each as many, and some")
    # Only the dispatcher looks into lists for subclasses, gradients and pending conjugates.
    return ARRAY_MATMUL.registered(a[0], list(a), list(b))


def allocate(first: Tensor, a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    check_dtype("a", first.dtype, (*FLOATS, *COMPLEX))
    check_matrices(first, b[0])
    for name, tensors in (("a", a), ("b", b)):
        for tensor in tensors:
            check_same_dtype(name, tensor, first.dtype, "a")
            check_shape(name, tensor, tensors[0].shape)
    return first.new_empty((len(a), first.shape[0], b[0].shape[1]))


def alike(tensors: Sequence[Tensor]) -> list[Operand]:
    """The matrices, with one set of strides."""
    own = [operand(it) for it in tensors]
    return own if len({it.matrix for it in own}) == 1 else [operand(it.contiguous()) for it in tensors]


def lower(result: Tensor, first: Tensor, a: Sequence[Tensor], b: Sequence[Tensor]) -> Call:
    if result.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("array_matmul sends its addresses from the host, which a graph cannot; use matmul there")
    each = {"a": alike(a), "b": alike(b), "d": alike(result.unbind())}
    addresses = torch.tensor([[it.tensor.data_ptr() for it in own] for own in each.values()], device="cpu")
    arrays = addresses.pin_memory().to(result.device, non_blocking=True) if result.is_cuda else addresses
    matrices = [own[0].matrix._replace(batch_count=len(own)) for own in each.values()]
    operands = dict(zip(each, map(Operand, arrays, matrices), strict=True))
    return Call(operands, Form("array_gemm"), kept=each)


ARRAY_MATMUL = Operator(
    "array_matmul(Tensor first, Tensor[] a, Tensor[] b) -> Tensor", allocate, lower, is_repeatable=False
)

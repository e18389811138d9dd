"""`matmul` and `linear` on the samples that PyTorch tests its own with."""

import functools

import pytest
import torch
from reference import FLOATS, assert_agrees
from torch import Tensor

import falchion


def addmm(c: Tensor, a: Tensor, b: Tensor, alpha: float = 1, beta: float = 1) -> Tensor:
    return falchion.linear(alpha * a, b.T, beta * c)


OURS = {"matmul": falchion.matmul, "bmm": falchion.matmul, "addmm": addmm, "nn.functional.linear": falchion.linear}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", OURS)
def test_samples_agree_with_float64(device: str, name: str, dtype: torch.dtype) -> None:
    from torch.testing._internal.common_methods_invocations import op_db

    samples = [(info, it) for info in op_db if info.name == name for it in info.sample_inputs(device, dtype)]
    assert samples
    for info, sample in samples:
        for variant in (sample, sample.noncontiguous()):
            ours, theirs = (functools.partial(function, **variant.kwargs) for function in (OURS[name], info.op))
            assert_agrees(ours, theirs, [variant.input, *variant.args])

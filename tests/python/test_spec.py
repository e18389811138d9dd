"""Specs that are compiled while Python runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from reference import assert_exact, integers

import falchion

KERNEL = """
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: bf16}
    layouts: {a: row, b: column}
    tile: 64x32x64
"""
SCALED_TANH = f"""{KERNEL}
    epilogue:
      name: scaled_tanh
      expression: limit * tanh((gain * acc + shift) / limit) + beta * c
      per_row: [gain]
      per_column: [shift]
      scalars: [limit]
"""


def operands(device: str) -> list[torch.Tensor]:
    a, b, c = (integers(*shape, dtype=torch.bfloat16, device=device) for shape in ((2, 5, 32), (24, 32), (2, 5, 24)))
    return [a, b.T, c]


@pytest.mark.parametrize("is_traced", [False, True])
def test_an_epilogue_takes_its_inputs_by_name(device: str, is_traced: bool) -> None:
    compiled, (a, b, c) = falchion.compile(SCALED_TANH), operands(device)
    gain, shift = torch.rand(2, 5, device=device), torch.randn(24, device=device)

    def call(limit: float) -> torch.Tensor:
        return compiled(a, b, shift=shift, limit=limit, gain=gain, c=c, beta=2)

    function = torch.compile(call, fullgraph=True, backend="aot_eager") if is_traced else call
    for limit in (3.0, 5.0):
        wanted = limit * ((gain[..., None] * (a.double() @ b.double()) + shift) / limit).tanh() + 2 * c
        torch.testing.assert_close(function(limit), wanted.bfloat16(), rtol=2**-7, atol=1e-3)


@pytest.mark.parametrize("is_traced", [False, True])
def test_c_counts_once_unless_beta_says_otherwise(device: str, is_traced: bool) -> None:
    compiled, (a, b, c) = falchion.compile(SCALED_TANH), operands(device)
    inputs = {"gain": torch.zeros(2, 5, device=device), "shift": torch.zeros(24, device=device), "limit": 1.0}

    def calls() -> list[torch.Tensor]:
        return [compiled(a, b, **inputs, **more) for more in ({"c": c}, {"c": c, "beta": 0}, {"beta": 0}, {})]

    added, *others = (torch.compile(calls, fullgraph=True, backend="aot_eager") if is_traced else calls)()
    assert torch.equal(added, c) and not any(it.any() for it in others)
    with pytest.raises(ValueError, match="argument `beta`.*give `c`"):
        compiled(a, b, **inputs, beta=2)


def test_wrong_inputs_are_named(device: str) -> None:
    compiled, (a, b, _) = falchion.compile(SCALED_TANH), operands(device)
    right = {"gain": torch.ones(2, 5, device=device), "shift": torch.ones(24, device=device), "limit": 1}
    mistakes = {"limit": "one", "gian": 1, "gain": right["shift"], "shift": right["shift"].double(), "beta": "one"}
    for name, value in {**mistakes, "out_dtype": torch.float32}.items():
        with pytest.raises((TypeError, ValueError), match=f"argument `{name}`"):
            compiled(a, b, **{**right, name: value})
    with pytest.raises(TypeError, match="argument `gain`"):
        compiled(a, b)
    with pytest.raises(TypeError, match="no kernel for torch.float32"):
        compiled(a.float(), b.float(), **right)


def test_a_replaced_epilogue_never_runs_the_new_expression(device: str) -> None:
    a, b, _ = operands(device)
    old, new = (falchion.compile(f"{KERNEL}    epilogue: {{name: twice, expression: {it} * acc}}") for it in (3, 2))
    assert_exact(new(a, b), 2 * a.double() @ b.double(), a.dtype)
    with pytest.raises(ValueError, match="compile its spec again"):
        old(a, b)


def test_mistakes_have_their_lines(tmp_path: Path) -> None:
    path = tmp_path / "wrong.yaml"
    path.write_text(KERNEL + "    stage: 4\n")
    with pytest.raises(ValueError, match=r"`spec`.*:8: .*did you mean `stages`"):
        falchion.compile(path)
    with pytest.raises(ValueError, match="pass Path"):
        falchion.compile(str(path))


def test_the_compiler_is_the_one_that_pytorch_brings(tmp_path: Path) -> None:
    if torch.version.cuda is None:
        pytest.skip("this PyTorch has no NVRTC")
    program = f"import falchion; print(*falchion.compile({KERNEL!r}).kernels)"
    environment = {name: value for name, value in os.environ.items() if name != "FALCHION_NVRTC"}
    environment |= {"FALCHION_CACHE": str(tmp_path), "PIP_NO_INDEX": "1", "CUDA_VISIBLE_DEVICES": ""}
    assert "_64x32x64_" in subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert not list(tmp_path.glob("nvrtc*")), "none was fetched"

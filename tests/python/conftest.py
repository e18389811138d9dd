"""A test that takes `device` runs on the GPU or, on a machine with none, on the CPU through `emulator`."""

from collections.abc import Iterator
from pathlib import Path

import emulator
import pytest
import torch

from falchion import _gpu, _runner, allow_bf16x6


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if torch.cuda.is_available():
        pytest.skip("the stand-in driver cannot be loaded beside the real one")
    return emulator.build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def emulated(mock_driver: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[emulator.Mock]:
    yield emulator.install(mock_driver, monkeypatch)
    _runner.forget_calls()


@pytest.fixture(params=[pytest.param("cpu", id="emulated"), pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    if request.param == "cpu":
        request.getfixturevalue("emulated")
    return request.param


@pytest.fixture
def used_memory(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    """New results start as ones, so that what is left unwritten shows. It is for calls that are not traced."""
    allocate = _gpu.allocate
    monkeypatch.setattr(_gpu, "allocate", lambda *args: allocate(*args).fill_(1))
    monkeypatch.setattr(torch.Tensor, "new_empty", torch.Tensor.new_ones)


@pytest.fixture
def bf16x6() -> Iterator[None]:
    earlier = allow_bf16x6(True)
    yield
    allow_bf16x6(earlier)


@pytest.fixture
def tf32() -> Iterator[None]:
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")

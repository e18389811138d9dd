"""`falchion.tune` and tuning files."""

import subprocess
import sys
from pathlib import Path

import emulator
import pytest
import torch
from reference import assert_exact, integers

import falchion
from falchion import _native

BF16 = torch.bfloat16
PROBLEM = "gemm m=24 n=136 k=264 a=bf16:row b=bf16:column d=bf16:row accum=f32"


def model(device: str) -> torch.nn.Module:
    layers = [torch.nn.Linear(*sizes, bias=False) for sizes in ((264, 136), (136, 264), (264, 136))]
    return falchion.convert(torch.nn.Sequential(*layers)).to(device, BF16)


@pytest.fixture
def asked(emulated: emulator.Mock, monkeypatch: pytest.MonkeyPatch) -> list[tuple]:
    """What the tuner was asked for: m, n, k, the layouts of A and B, and any range of m."""
    found = []

    def tune(device: int, products: list, *options: object) -> None:
        found.extend((a.rows, b.columns, b.rows, a.layout, b.layout, rows) for a, b, _, _, rows, *_ in products)

    monkeypatch.setattr(_native, "tune", tune)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    return found


def test_a_models_distinct_layers_are_tuned_for_each_number_of_rows(asked: list[tuple]) -> None:
    falchion.tune(model("cpu"), rows=[range(1, 17), 512])
    sizes, spans = [(136, 264), (264, 136)], [(1, 16), (512, 512)]
    assert asked == [(1, *size, "row", "column", span) for size in sizes for span in spans]


def test_a_function_shows_its_products_even_if_they_are_known(asked: list[tuple]) -> None:
    layer, x = model("cpu")[0], torch.ones(3, 8, 264, dtype=BF16, requires_grad=True)
    layer(x)
    falchion.tune(lambda: layer(x).square().sum().backward())
    wanted = [(24, 136, 264, "row", "column"), (24, 264, 136, "row", "row"), (136, 264, 24, "column", "row")]
    assert asked == [(*product, None) for product in wanted]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("rows", {"rows": None}),
        ("rows", {"rows": range(4)}),
        ("rows", {"work": print}),
        ("work", {"work": 3}),
        ("work", {"work": torch.nn.Linear(2, 2)}),
        ("seconds", {"seconds": -1}),
        ("new_kernels", {"new_kernels": -1}),
    ],
)
def test_mistakes_are_named(device: str, name: str, arguments: dict) -> None:
    with pytest.raises((TypeError, ValueError), match=f"^argument `{name}`"):
        falchion.tune(**{"work": model(device), "rows": 1, **arguments})


def test_a_file_is_followed(emulated: emulator.Mock, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    layer, x, path = model("cpu")[0], torch.ones(24, 264, dtype=BF16), tmp_path / "app.tuning"
    falchion.linear(*torch.ones(2, 4096, 8, dtype=BF16))
    kernel = emulated.last_kernel
    layer(x)
    assert emulated.last_kernel != kernel
    text = f"falchion tuning 1\ngpu Mock GPU\n{PROBLEM} -> kernel={kernel.decode()} split=none\n"
    path.write_text(text)
    falchion.load_tuning(path)
    layer(x)
    assert emulated.last_kernel == kernel

    path.write_text(text.replace("Mock", "Other"))
    with pytest.raises(ValueError, match="Other GPU"):
        falchion.load_tuning(path)


@pytest.mark.gpu
def test_winners_are_saved_and_another_process_loads_them(tmp_path: Path) -> None:
    layer, x, path, news = model("cuda")[0], integers(24, 264, dtype=BF16, device="cuda"), tmp_path / "app.tuning", []
    falchion.tune(lambda: layer(x), path, seconds=10, new_kernels=2, report=news.append)
    falchion.tune(layer, path, rows=8, seconds=10, new_kernels=0, report=news.append)
    assert PROBLEM in path.read_text()
    assert PROBLEM.replace("m=24", "m=8") in path.read_text()
    assert len(news) >= 2
    assert_exact(falchion.linear(x, x.repeat(6, 1)[:136]), x.double() @ x.repeat(6, 1)[:136].double().T, BF16)
    subprocess.run([sys.executable, "-c", f"import falchion; falchion.load_tuning({str(path)!r})"], check=True)


@pytest.mark.gpu
def test_an_interruption_keeps_the_winners_so_far(tmp_path: Path) -> None:
    def interrupt(news: str) -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        falchion.tune(model("cuda"), tmp_path / "app.tuning", rows=40, new_kernels=0, report=interrupt)
    assert (tmp_path / "app.tuning").read_text().count("gemm m=40 ") == 1

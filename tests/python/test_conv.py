"""Convolutions and their gradients."""

import copy
import functools
import pickle
import random
from collections.abc import Callable, Iterator

import pytest
import torch
import torch.nn.functional as F
from reference import FLOATS, assert_agrees, integers, strided
from torch import Tensor, nn

import falchion

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def full_precision() -> Iterator[None]:
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=False):
        yield


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_convolutions(device: str, rank: int, dtype: torch.dtype) -> None:
    rng = random.Random(f"{rank} {dtype}")

    def each(*sizes: int) -> tuple[int, ...]:
        return tuple(rng.choices(sizes, k=rank))

    for _ in range(25):
        groups, channels, filters = rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 3, 8, 16]), rng.choice([1, 5, 8, 32])
        options = {
            "dilation": each(1, 1, 2),
            "groups": groups,
            "padding": rng.choice(["same", "valid", 1, each(0, 1, 2)]),
        }
        if options["padding"] != "same":
            options["stride"] = rng.choice([1, 2, each(1, 2, 3)])
        images = rng.choice([[], [1], [2], [3]])
        shapes = [[*images, groups * channels, *each(7, 8, 11)], [groups * filters, channels, *each(1, 2, 3, 4)]]
        inputs = [strided(rng, shape, dtype, device) for shape in shapes]
        if images and rng.random() < 0.5:
            inputs = [channels_last(tensor) for tensor in inputs]
        if rng.random() < 0.5:
            inputs.append(strided(rng, [groups * filters], dtype, device))
        assert_agrees(*(functools.partial(getattr(it, f"conv{rank}d"), **options) for it in (falchion, F)), inputs)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_transposed_convolutions(device: str, rank: int, dtype: torch.dtype) -> None:
    rng, name = random.Random(f"{rank} {dtype}"), f"conv_transpose{rank}d"
    for _ in range(20):
        groups, channels, filters = rng.choice([1, 1, 2, 8]), rng.choice([1, 3, 8]), rng.choice([1, 5, 8])
        strides, dilations = (tuple(rng.choices(sizes, k=rank)) for sizes in ([1, 2, 3], [1, 1, 2]))
        more = tuple(rng.randrange(max(steps)) for steps in zip(strides, dilations, strict=True))
        options = {"stride": strides, "padding": rng.randrange(2), "output_padding": more, "dilation": dilations}
        sides, taps = rng.choices([3, 4, 7], k=rank), rng.choices([1, 2, 3, 4], k=rank)
        shapes = [[*rng.choice([[], [2]]), groups * channels, *sides], [groups * channels, filters, *taps]]
        inputs = [strided(rng, shape, dtype, device) for shape in [*shapes, [groups * filters]][: rng.choice([2, 3])]]
        assert_agrees(*(functools.partial(getattr(it, name), groups=groups, **options) for it in (falchion, F)), inputs)


@pytest.mark.parametrize(
    ("argument", "options"),
    [("weight", {"groups": 3}), ("output_padding", {"output_padding": 1}), ("padding", {"padding": 4})],
)
def test_a_transposed_convolution_names_a_wrong_argument(device: str, argument: str, options: dict[str, int]) -> None:
    with pytest.raises(ValueError, match=f"argument `{argument}`"):
        falchion.conv_transpose2d(
            torch.ones(1, 4, 3, 3, device=device), torch.ones(4, 2, 3, 3, device=device), **options
        )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_converted_layers_compute_what_they_did(device: str, rank: int) -> None:
    plain, transposed = (getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "ConvTranspose"))
    stock = nn.Sequential(
        plain(3, 8, 2, stride=2),
        plain(8, 8, 3, padding="same", groups=8, padding_mode="reflect"),
        transposed(8, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
    ).to(device)
    model = falchion.convert(copy.deepcopy(stock))
    assert not falchion.unconverted(model)
    assert list(falchion.unconverted(stock)) == ["0", "1", "2"]
    assert f"falchion.nn.ConvTranspose{rank}d(8, 4" in repr(pickle.loads(pickle.dumps(model)))
    x = torch.randn(2, 3, *[8] * rank, device=device)
    found = [[y := it(x), *torch.autograd.grad(y.square().sum(), list(it.parameters()))] for it in (model, stock)]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), found[0][0])
    hidden = model[:2](x)
    assert model[2](hidden, output_size=[7] * rank).shape[2:] == (7,) * rank


def test_no_images_give_no_output_and_a_gradient_of_zero(device: str) -> None:
    inputs = [torch.randn(shape, device=device) for shape in ((0, 3, 5, 5), (4, 3, 3, 3), (4,))]
    assert_agrees(falchion.conv2d, F.conv2d, inputs)


@pytest.mark.parametrize("arrange_x", [Tensor.contiguous, channels_last])
@pytest.mark.parametrize("arrange_w", [Tensor.contiguous, channels_last])
def test_memory_formats_are_kept(device: str, arrange_x: Callable, arrange_w: Callable) -> None:
    x, weight = arrange_x(torch.randn(2, 8, 6, 6, device=device)), arrange_w(torch.randn(16, 8, 3, 3, device=device))
    for _ in range(2):
        y = falchion.conv2d(x.requires_grad_(), weight.requires_grad_())
        assert y.stride() == F.conv2d(x.cpu(), weight.cpu()).stride()
        assert [it.stride() for it in torch.autograd.grad(y.sum(), (x, weight))] == [x.stride(), weight.stride()]


def test_gradients_have_gradients(device: str) -> None:
    inputs = [integers(*shape, dtype=torch.float32, device=device) for shape in ((2, 4, 5, 6), (6, 2, 3, 2))]
    found = []
    for conv2d, dtype in ((falchion.conv2d, torch.float32), (F.conv2d, torch.float64)):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
        y = conv2d(*leaves, stride=2, padding=1, groups=2)
        grads = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
        found.append(torch.autograd.grad(sum(grad.square().sum() for grad in grads), leaves))
    torch.testing.assert_close(*found, check_dtype=False)

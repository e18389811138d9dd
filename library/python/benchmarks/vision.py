"""Times ResNet-50 and ConvNeXt-T as graphs, in bf16 and channels-last, before and after `falchion.convert`."""

import argparse
import copy
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from timing import in_turns, print_heading, print_row
from torch import Tensor, nn

import falchion

SIDE, CLASSES, TURNS = 224, 1000, 15
# In bf16, of either model from its twin in f32.
ROOM = 1.5


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module, after: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut, self.after = branch, shortcut, after

    def forward(self, x: Tensor) -> Tensor:
        return self.after(self.branch(x) + self.shortcut(x))  # type: ignore[no-any-return]


class ByPixel(nn.Sequential):
    """Layers that take the channels last."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)  # type: ignore[no-any-return, no-untyped-call]


def normed(channels: int, filters: int, side: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(channels, filters, side, stride, side // 2, bias=False), nn.BatchNorm2d(filters))


def resnet50() -> nn.Module:
    relu, channels = nn.ReLU(inplace=True), 64
    layers: list[nn.Module] = [normed(3, channels, 7, 2), relu, nn.MaxPool2d(3, 2, 1)]
    for width, blocks in zip((64, 128, 256, 512), (3, 4, 6, 3), strict=True):
        for block in range(blocks):
            stride, last = 2 if block == 0 and width > 64 else 1, normed(width, 4 * width, 1)
            # As in training recipes, a block starts close to its shortcut.
            nn.init.constant_(last.get_parameter("1.weight"), 0.1)
            branch = nn.Sequential(normed(channels, width, 1), relu, normed(width, width, 3, stride), relu, last)
            layers.append(Residual(branch, nn.Identity() if block else normed(channels, 4 * width, 1, stride), relu))
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


def convnext_t() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 96, 4, 4), ByPixel(nn.LayerNorm(96))]
    for width, blocks in zip((96, 192, 384, 768), (3, 3, 9, 3), strict=True):
        if width > 96:
            layers += [ByPixel(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)]
        for _ in range(blocks):
            mlp = ByPixel(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            branch = nn.Sequential(nn.Conv2d(width, width, 7, padding=3, groups=width), mlp)
            layers.append(Residual(branch, nn.Identity(), nn.Identity()))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(768), nn.Linear(768, CLASSES))


@torch.no_grad()
def forward(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return model.eval()(images)  # type: ignore[no-any-return]


def training_step(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Its rate is 0, so each turn meets the same weights. It gives the gradient that has come furthest."""
    parameters: list[Tensor] = list(model.train().parameters())
    gradients = torch.autograd.grad(F.cross_entropy(model(images).float(), labels), parameters)
    with torch.no_grad():
        torch._foreach_add_(parameters, gradients, alpha=-0.0)
    return gradients[0]


def compare(what: str, step: Callable[..., Tensor], stock: nn.Module, images: Tensor, labels: Tensor) -> None:
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        exact = step(copy.deepcopy(stock).float(), images.float(), labels)
    models, graphs, errors = (copy.deepcopy(stock), falchion.convert(copy.deepcopy(stock))), [], []
    for call in (functools.partial(step, model, images, labels) for model in models):
        errors.append(float((call() - exact).norm() / exact.norm()))
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            call()
    if not errors[1] < ROOM * errors[0]:
        raise SystemExit(f"{what}: falchion is off by {errors[1]:.1%}, and PyTorch by {errors[0]:.1%}")
    print_row(what, *(1e3 * seconds for seconds in in_turns([graph.replay for graph in graphs], TURNS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64, help="the images of a step (default: 64)")
    batch = parser.parse_args().batch
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.set_default_device("cuda")
    torch.cuda.set_stream(torch.cuda.Stream())
    images, labels = torch.randn(batch, SIDE, SIDE, 3).bfloat16().movedim(-1, 1), torch.randint(CLASSES, (batch,))
    print_heading(f"batch {batch}", "ms")
    for name, make in (("ResNet-50", resnet50), ("ConvNeXt-T", convnext_t)):
        stock = make().to(dtype=torch.bfloat16, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for step in (forward, training_step):
            compare(f"{name}, {step.__name__.replace('_', ' ')}", step, stock, images, labels)


if __name__ == "__main__":
    main()

"""The host's time for one eager `falchion.linear`, beside `torch.nn.functional.linear`.

Every call has another weight, and the last call's result as its input. A turn is too short to fill the GPU's queue.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from timing import in_turns, print_heading, print_row
from torch import Tensor

import falchion

LAYERS, WIDTH, TURNS = 64, 4096, 31
MODES = ("no gradients", "recording gradients", "forward and backward")


def chain(linear: Callable[..., Tensor], x: Tensor, layers: Sequence[Sequence[Tensor]], mode: str) -> None:
    with torch.set_grad_enabled(mode != "no gradients"):
        y = x
        for layer in layers:
            y = linear(y, *layer)
    if mode == "forward and backward":
        torch.autograd.grad(y, [parameter for layer in layers for parameter in layer], x)


def main() -> None:
    def new(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    weights = [torch.nn.Parameter(new(WIDTH, WIDTH) / WIDTH**0.5) for _ in range(LAYERS)]
    print_heading(f"bf16 input by {WIDTH} x {WIDTH} weights", "us")
    for shape, has_bias in (((1, 1, WIDTH), False), ((16, WIDTH), False), ((2, 128, WIDTH), True)):
        layers = [[weight, torch.nn.Parameter(new(WIDTH))][: 1 + has_bias] for weight in weights]
        for mode in MODES:
            functions = torch.nn.functional.linear, falchion.linear
            rivals = [functools.partial(chain, function, new(*shape), layers, mode) for function in functions]
            theirs, ours = (1e6 * seconds / LAYERS for seconds in in_turns(rivals, TURNS, host_only=True))
            print_row(f"{list(shape)}{', bias' * has_bias}, {mode}", theirs, ours)


if __name__ == "__main__":
    main()

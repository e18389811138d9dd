"""Convolution layers, plain and transposed."""

import torch
import torch.fx
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.conv import _ConvNd, _ConvTransposeNd

from falchion._conv import convolve
from falchion._conv_transpose import conv_transpose1d, conv_transpose2d, conv_transpose3d
from falchion.nn._linear import Named

# Symbolic tracing records the calls, as it does for PyTorch's own layers.
torch.fx.wrap("convolve")
torch.fx.wrap("transpose")


def transpose(rank: int, *arguments: object) -> Tensor:
    return (conv_transpose1d, conv_transpose2d, conv_transpose3d)[rank - 1](*arguments)


class Conv(Named, _ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode), (0,)
        return convolve(len(self.kernel_size), input, weight, bias, self.stride, padding, self.dilation, self.groups)


class ConvTranspose(Named, _ConvTransposeNd):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        rank, padding = len(self.kernel_size), self.padding
        assert not isinstance(padding, str)
        more = self._output_padding(
            input, output_size, list(self.stride), list(padding), list(self.kernel_size), rank, list(self.dilation)
        )
        return transpose(rank, input, self.weight, self.bias, self.stride, padding, more, self.groups, self.dilation)


class Conv1d(Conv, torch.nn.Conv1d):
    """`torch.nn.Conv1d`, with its arguments, parameters and state."""


class Conv2d(Conv, torch.nn.Conv2d):
    """`torch.nn.Conv2d`, with its arguments, parameters and state."""


class Conv3d(Conv, torch.nn.Conv3d):
    """`torch.nn.Conv3d`, with its arguments, parameters and state."""


class ConvTranspose1d(ConvTranspose, torch.nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d`, with its arguments, parameters and state."""


class ConvTranspose2d(ConvTranspose, torch.nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d`, with its arguments, parameters and state."""


class ConvTranspose3d(ConvTranspose, torch.nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d`, with its arguments, parameters and state."""


LAYERS = Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d

"""`torch.nn.functional.conv_transpose1d` to `conv_transpose3d`, which are a convolution's dgrad."""

from collections.abc import Callable

from torch import Tensor

from falchion._conv import Sizes, check_operands, for_each_axis, run


def of_rank(rank: int) -> Callable[..., Tensor]:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        check_operands(rank, input, weight, bias)
        (groups,), channels = for_each_axis("groups", groups, 1, 1), input.shape[-1 - rank]
        if weight.shape[0] != channels or channels % groups != 0:
            raise ValueError(
                f"argument `weight`: its shape is {list(weight.shape)}, but it must start with the {channels} channels"
                f" of `input`, which {groups} group(s) must share evenly"
            )
        strides, dilations = for_each_axis("stride", stride, rank, 1), for_each_axis("dilation", dilation, rank, 1)
        near, more = (
            for_each_axis("padding", padding, rank, 0),
            for_each_axis("output_padding", output_padding, rank, 0),
        )
        if not all(more[i] < max(strides[i], dilations[i]) for i in range(rank)):
            raise ValueError(
                f"argument `output_padding`: it is {more}, but it must be below the stride or the dilation"
            )
        spans = [(weight.shape[2 + i] - 1) * dilations[i] + 1 for i in range(rank)]
        size = tuple((input.shape[i - rank] - 1) * strides[i] + spans[i] + more[i] - 2 * near[i] for i in range(rank))
        if not all(side > 0 for side in (*size, *spans)):
            raise ValueError(f"argument `padding`: it is {near}, which leaves an output of {size}; use less")
        return run("dgrad", input, weight, bias, groups, size, strides, near, dilations)

    name = conv_transpose.__name__ = conv_transpose.__qualname__ = f"conv_transpose{rank}d"
    conv_transpose.__doc__ = f"`torch.nn.functional.{name}`, in float16, bfloat16 or float32."
    return conv_transpose


conv_transpose1d, conv_transpose2d, conv_transpose3d = of_rank(1), of_rank(2), of_rank(3)

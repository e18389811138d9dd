"""Joins an operation to PyTorch's dispatcher and autograd.

The dispatcher costs more host time than a launch does. So where it has nothing to do, as with ordinary tensors outside
any tracer or mode, a call goes around it.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from falchion import _gpu
from falchion._checks import check_on_gpu, check_tensor
from falchion._description import Call
from falchion._runner import TENSORS, Result, Runner, check_out

LIBRARY = torch.library.Library("falchion", "DEF")

# Autograd's record of one call, on which an operator keeps what it likes.
Context = Any
# A tensor, or several.
Given = TypeVar("Given")


class Gradient(NamedTuple):
    """The two functions that `torch.library.register_autograd` takes.

    Autograd itself sums a gradient down to the shape of an input that was broadcast.
    """

    save: Callable[[Context, Sequence[Any], Result], None]
    backward: Callable[..., tuple[Tensor | None, ...]]


def save_factors(ctx: Context, inputs: Sequence[Any], output: Tensor) -> None:
    """Keeps each of the first two inputs if the other needs a gradient."""
    needs = ctx.needs_input_grad
    ctx.save_for_backward(inputs[0] if needs[1] else None, inputs[1] if needs[0] else None)


def no_gradient(name: str) -> Gradient:
    def backward(ctx: Context, *grads: Tensor) -> tuple[Tensor | None, ...]:
        raise NotImplementedError(f"falchion's {name} has no gradient; detach its inputs, or use torch.no_grad()")

    return Gradient(lambda ctx, inputs, output: None, backward)


def is_direct(args: tuple[object, ...]) -> bool:
    """Whether the dispatcher would only pass these on, to autograd or to the kernel."""
    if is_dynamo_compiling() or _len_torch_dispatch_stack() or _is_torch_function_mode_enabled():
        return False
    if _are_functorch_transforms_active() or _is_tracing():
        return False
    return TENSORS.are_ordinary(args)


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


class Operator(Generic[Given]):
    """Defines `torch.ops.falchion.NAME` by its schema. `Runner` explains the other arguments."""

    def __init__(
        self,
        schema: str,
        allocate: Callable[..., Given],
        lower: Callable[..., Call],
        *,
        gradient: Gradient | None = None,
        f32_precision: Callable[[], str] = _gpu.matmul_precision,
        is_repeatable: bool = True,
        needs_zeros: bool = False,
    ) -> None:
        name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.registered: torch._ops.OpOverload[..., Given] = getattr(torch.ops.falchion, name).default
        names = [argument.name for argument in self.registered._schema.arguments]
        run: Callable[..., Given] = Runner(names, allocate, lower, f32_precision, is_repeatable, needs_zeros).run
        self.run = run
        save, backward = gradient or no_gradient(name)

        def dispatched(*args: object) -> Given:
            return run(tuple([tuple(arg) if type(arg) is list else arg for arg in args]))

        def forward(ctx: Context, *args: object) -> Given:
            result = run(args)
            save(ctx, args, result)
            return result

        # It is there for every device and layout, so that the wrong one gets an error that says so.
        for key in ("CompositeExplicitAutograd", "NestedTensorCPU", "NestedTensorCUDA"):
            LIBRARY.impl(name, dispatched, key)
        torch.library.register_fake(self.registered, allocate, lib=LIBRARY)
        torch.library.register_autograd(self.registered, backward, setup_context=save, lib=LIBRARY)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(f"Falchion{name.title().replace('_', '')}", (torch.autograd.Function,), methods)
        # What `Function.apply` adds to its base's is for transforms, which do not come this way.
        self.apply: Callable[..., Given] = super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def __call__(self, *args: object) -> Given:
        # PyTorch would take the result's tangent to be zero.
        if forward_ad._current_level >= 0:
            raise NotImplementedError("falchion has no forward-mode derivatives; use backward mode, or stock layers")
        if not is_direct(args):
            return self.registered(*args)
        if torch.is_grad_enabled() and _any_requires_grad(*args):
            return self.apply(*args)
        return self.run(args)

    def into(self: "Operator[Tensor]", out: Tensor, *args: object, accumulated: Tensor | None = None) -> Tensor:
        """Writes the result to `out`. `accumulated` is the argument whose elements may be `out`'s own."""
        check_tensor("out", out)
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        is_plain = is_direct((out, *args)) and not needs_gradient(out, *tensors) and forward_ad._current_level < 0
        if is_plain and out.is_contiguous() and out.numel() > 0 and not out.is_conj():
            storage = out.untyped_storage().data_ptr()
            shared = [tensor for tensor in tensors if tensor.untyped_storage().data_ptr() == storage]
            if not shared or (len(shared) == 1 and shared[0] is accumulated and accumulated.is_set_to(out)):
                self.run(args, out)
                torch.autograd.graph.increment_version(out)
                return out
        return deliver(self(*args), out)


def deliver(result: Tensor, out: Tensor) -> Tensor:
    """Copies a result to `out`, which as in PyTorch takes its shape if it is empty."""
    if needs_gradient(out, result):
        raise ValueError("argument `out`: a call with it has no gradient; leave it out, or use torch.no_grad()")
    if out.device != result.device:
        check_on_gpu("out", out, "the result", result)
    if out.numel() == 0 and out.dtype == result.dtype:
        out.resize_(result.shape)
    check_out(out, result)
    return out.copy_(result)

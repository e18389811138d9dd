"""Runs an operator on real tensors, and remembers how, so that a repeated call has only to allocate and launch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from falchion import _gpu, _native
from falchion._checks import check_on_gpu, check_same_dtype, check_shape, check_strided
from falchion._description import Call, Form, Matrix, Options

# The calls that one operator remembers. Past this it forgets them all.
MAX_KNOWN = 8192
SINGLES = frozenset((torch.float32, torch.complex64))
TENSORS = _native.Tensors(Tensor, torch.nn.Parameter)
# What an operator's schema says.
Result = Any
Survey = tuple[tuple[object, ...], list[int]]


class Known(NamedTuple):
    # The shape, strides and type of each.
    results: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]
    # `tuple` or `list`, unless the result is a tensor.
    several: type | None
    device: int
    operation: _native.Operation


class Described(NamedTuple):
    device: int
    form: Form
    matrices: dict[str, Matrix]
    options: Options


RUNNERS: list["Runner"] = []
RECORDINGS: dict[object, list[Described]] = {}


def forget_calls() -> None:
    for runner in RUNNERS:
        runner.known.clear()


@contextmanager
def recording() -> Iterator[list[Described]]:
    """Gathers each distinct call that any thread makes meanwhile."""
    token = object()
    RECORDINGS[token] = []
    forget_calls()
    try:
        yield RECORDINGS[token]
    finally:
        del RECORDINGS[token]


def launch(operation: _native.Operation, device: int, addresses: list[int]) -> None:
    """The GPU is the current one."""
    stream = _gpu.current_stream(device)
    need = operation.run(device, stream, addresses)
    while need:
        workspace = _gpu.allocate((need,), (1,), torch.uint8)
        need = operation.run(device, stream, addresses, workspace.data_ptr(), need)


def clear(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        tensor.zero_()


def named_tensors(names: Sequence[str], args: Sequence[Any]) -> Iterator[tuple[str, Tensor]]:
    for name, arg in zip(names, args, strict=True):
        yield from ((name, it) for it in (arg if type(arg) is tuple else [arg]) if isinstance(it, Tensor))


class Runner:
    """`allocate(*args)` checks the arguments and makes the result, and `lower(result, *args)` describes the work.

    If the operator `is_repeatable`, both depend only on the tensors' sizes, strides and types and on the other
    arguments' values, and neither writes the result. That is a tensor, or a tuple or a list of them. If it
    `needs_zeros`, the library may leave some of the result unwritten, so each call clears that first.
    """

    def __init__(
        self,
        names: Sequence[str],
        allocate: Callable[..., Any],
        lower: Callable[..., Call],
        f32_precision: Callable[[], str],
        is_repeatable: bool,
        needs_zeros: bool,
    ) -> None:
        self.names, self.allocate, self.lower = names, allocate, lower
        self.f32_precision, self.is_repeatable, self.needs_zeros = f32_precision, is_repeatable, needs_zeros
        # By the precision of float32.
        self.known: defaultdict[str, dict[tuple[object, ...], Known]] = defaultdict(dict)
        RUNNERS.append(self)

    def run(self, args: tuple[Any, ...], out: Tensor | None = None) -> Result:
        """The first argument is a tensor. `out` is contiguous, and overlaps nothing that is read after it's written."""
        precision = self.f32_precision() if args[0].dtype in SINGLES else "full"
        survey = TENSORS.survey(args if out is None else (*args, out))
        known = None if survey is None else self.known[precision].get(survey[0])
        if survey is None or known is None:
            return self.run_afresh(survey, args, out, precision)
        results, several, device, operation = known
        if device != _gpu.current_device():
            with torch.cuda.device(device):
                return self.run(args, out)
        addresses = survey[1]
        if several is not None:
            tensors = several([_gpu.allocate(*it) for it in results])
            if self.needs_zeros:
                clear(tensors)
            launch(operation, device, addresses + [it.data_ptr() for it in tensors])
            return tensors
        if out is None:
            out = _gpu.allocate(*results[0])
            addresses.append(out.data_ptr())
        if self.needs_zeros:
            out.zero_()
        launch(operation, device, addresses)
        return out

    def run_afresh(self, survey: Survey | None, args: tuple[Any, ...], out: Tensor | None, precision: str) -> Result:
        tensors = list(named_tensors([*self.names, "out"], [*args, out]))
        is_meta = all(tensor.is_meta for _, tensor in tensors)
        for name, tensor in tensors:
            check_strided(name, tensor)
            if not is_meta:
                check_on_gpu(name, tensor, *tensors[0])
        result = self.allocate(*args)
        if out is not None:
            check_out(out, result)
            result = out
        results, several = ([result], None) if isinstance(result, Tensor) else (result, type(result))
        if is_meta or not any(it.numel() for it in results):
            return result

        if self.needs_zeros:
            clear(results)
        call = self.lower(result, *args)
        operands = {role: operand for role, operand in call.operands.items() if operand is not None}
        options = call.options if precision == "full" else call.options._replace(precision=precision)
        matrices, device = {role: operand.matrix for role, operand in operands.items()}, args[0].get_device()
        for calls in list(RECORDINGS.values()):
            calls.append(Described(device, call.form, matrices, options))
        operation = _native.Operation(call.form, list(matrices.items()), options)
        addresses = [operand.tensor.data_ptr() for operand in operands.values()]
        with torch.cuda.device(device):
            launch(operation, device, addresses)
        if call.staged is not None:
            result.copy_(call.staged)

        # The addresses differ where an operand had to be copied, which would have to be done again.
        if self.is_repeatable and survey and addresses == survey[1] + [it.data_ptr() for it in results if out is None]:
            known = self.known[precision]
            if len(known) >= MAX_KNOWN:
                known.clear()
            facts = [(tuple(it.shape), it.stride(), it.dtype) for it in results]
            known[survey[0]] = Known(facts, several, device, operation)
        return result


def check_out(out: Tensor, result: Tensor) -> None:
    check_same_dtype("out", out, result.dtype, "the result")
    check_shape("out", out, result.shape)

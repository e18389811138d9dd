"""Leaves some of a GPU's multiprocessors to other streams, such as NCCL's."""

from collections.abc import Iterator
from contextlib import contextmanager

from falchion import _native


def set_max_sms(count: int | None) -> int | None:
    """Has later products use at most `count` multiprocessors, or all if it is None, and returns the earlier cap.

    It holds for every thread, since autograd has its own. A graph keeps the cap that it was captured with.
    """
    if count is not None and not isinstance(count, int):
        raise TypeError(f"argument `count`: it is of type {type(count).__name__}, but it must be an int or None")
    if count is not None and not 0 < count < 2**32:
        raise ValueError(f"argument `count`: it is {count}, but it must be a number of multiprocessors, or None")
    return _native.set_max_sms(count or 0) or None


@contextmanager
def max_sms(count: int | None) -> Iterator[None]:
    """`set_max_sms`, until the block ends."""
    earlier = set_max_sms(count)
    try:
        yield
    finally:
        set_max_sms(earlier)

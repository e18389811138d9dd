from collections.abc import Callable, Sequence
from os import PathLike
from typing import TypedDict, final, type_check_only

from falchion._description import Form, Matrix, Options, Packing, Recipe
from falchion._tuning import Product

VERSION: str

@final
class Operation:
    def __new__(cls, form: Form, operands: Sequence[tuple[str, Matrix]], options: Options) -> Operation: ...
    def run(
        self, device: int, stream: int, addresses: Sequence[int], workspace: int = 0, workspace_bytes: int = 0, /
    ) -> int: ...

@final
class Tensors:
    def __new__(cls, tensor: type, parameter: type) -> Tensors: ...
    def are_ordinary(self, args: tuple[object, ...]) -> bool: ...
    def survey(self, args: tuple[object, ...]) -> tuple[tuple[object, ...], list[int]] | None: ...

@type_check_only
class Epilogue(TypedDict):
    name: str
    identity: str
    per_row: list[str]
    per_column: list[str]
    scalars: list[str]
    matrices: list[tuple[str, str | None, bool, str | None]]
    outputs: list[tuple[str, str | None, bool, str | None]]
    stores: str
    types: tuple[str, str, str]
    precision: str

@type_check_only
class Compiled(TypedDict):
    kernels: list[str]
    dropped: list[str]
    warnings: list[str]
    epilogues: list[Epilogue]

def set_max_sms(count: int) -> int: ...
def sparse_bytes(rows: int, columns: int) -> int: ...
def compress(device: int, stream: int, dense: Matrix, source: int, target: int) -> None: ...
def pack(recipe: Recipe, target: tuple[int, int, int] | None = None) -> tuple[str, int, int, int, bool]: ...
def packed_bytes(packing: Packing) -> int: ...
def save_packed(packing: Packing, address: int, count: int) -> bytearray: ...
def load_packed(address: int, count: int) -> tuple[tuple[str, int, int, int, bool], bytearray]: ...
def compile_spec(text: str) -> Compiled: ...
def tune(
    device: int,
    products: Sequence[Product],
    path: str | PathLike[str] | None,
    seconds: float,
    new_kernels: int | None,
    report: Callable[[str, bool], None],
) -> None: ...
def load_tuning(device: int, path: str | PathLike[str]) -> None: ...

from collections.abc import Callable
from typing import Any, final

version: str

@final
class Model:
    def run(self, arguments: tuple[object, ...], /) -> tuple[Any, ...] | None:
        """Gives tensors if any argument is one, and otherwise arrays. None if an argument cannot be read in place."""

    def runner(self) -> Runner: ...
    def describe(self) -> str:
        """The JSON of `keel info --json`."""

    def signature(self) -> str:
        """The JSON that src/formats/pt2.h defines."""

    def extra_file(self, index: int, /) -> bytes: ...

@final
class Runner:
    def run(self, arguments: tuple[object, ...], /) -> tuple[Any, ...] | None: ...
    def clone(self) -> Runner: ...
    def reset(self) -> None: ...
    def seed(self, seed: int, /) -> None: ...

@final
class Memory: ...

def load(
    source: bytes, is_path: bool, threads: int, flags: int, device: str, memory_limit: int, plan_cache_limit: int, /
) -> Model: ...
def backends() -> list[str]: ...
def operators() -> list[tuple[str, str, str]]:
    """Each row of the operator table: its family, its overloads with spaces between, and its schema."""

def use_torch(tensor_type: type, to_dlpack: Callable[[Any], object], from_numpy: Callable[[Any], object], /) -> None:
    """Lets `run` take tensors from now on."""

"""keel.export and keel.convert, which import torch only when they are called."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def export(
    module: torch.nn.Module,
    path: str | os.PathLike[str],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic: bool | Mapping[str, Iterable[int]] = True,
) -> None:
    """Saves a module, in eval mode, as an ordinary .pt2 file, once Keel has been seen to give the module's answers.

    The answers are compared on the example and at other shapes. PyTorch's are stored in the file, for `keel check`.
    The module and the arguments are left as they were. After a failure, so is any file at `path`.

    Args:
        args: Example positional arguments. A batch of one will do.
        kwargs: Example keyword arguments, such as a tokenizer's result.
        dynamic: True lets every size vary that the model allows to, and False none. A mapping from input names to
            dimensions, such as {"input_ids": [0, 1]}, lets just those vary, and fails if one cannot.
    """
    from keel._exporting import modules

    modules.export(module, Path(path), args, kwargs or {}, dynamic)


def convert(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> None:
    """As `export`, from the TorchScript file `source`, which PyTorch loads and runs: it must be one that you trust.

    It warns of the sizes that ended up fixed, and of methods other than forward(), which a .pt2 file cannot hold.
    """
    from keel._exporting import torchscript

    torchscript.convert(Path(source), Path(path), args, kwargs or {})

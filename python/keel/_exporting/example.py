"""Example arguments, and variations of them at other shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree


def holds_flags(x: torch.Tensor) -> bool:
    return not x.is_floating_point() and x.numel() > 0 and bool(((x == 0) | (x == 1)).all())


class Axis(NamedTuple):
    """One dimension of one of an example's tensors."""

    tensor: int
    dimension: int


@dataclass(frozen=True)
class Example:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    needs_autograd: bool = False

    @classmethod
    def of(cls, args: Sequence[Any] | torch.Tensor, kwargs: Mapping[str, Any]) -> Example:
        return cls((args,) if isinstance(args, torch.Tensor) else tuple(args), dict(kwargs)).copy()

    @property
    def tensors(self) -> list[torch.Tensor]:
        """The tensors, in the order of the exported model's inputs."""
        return [leaf for leaf in pytree.tree_leaves((self.args, self.kwargs)) if isinstance(leaf, torch.Tensor)]

    @property
    def axes(self) -> list[Axis]:
        return [Axis(index, d) for index, tensor in enumerate(self.tensors) for d in range(tensor.dim())]

    def size(self, axis: Axis) -> int:
        return self.tensors[axis.tensor].shape[axis.dimension]

    def with_tensors(self, tensors: Iterable[torch.Tensor]) -> Example:
        replacements = iter(tensors)
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(replacements), (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def with_autograd(self) -> Example:
        return replace(self, needs_autograd=True)

    def without_autograd(self) -> Example:
        return replace(self, needs_autograd=False).with_tensors(tensor.detach() for tensor in self.tensors)

    def call(self, function: Callable[..., Any]) -> Any:
        with torch.set_grad_enabled(self.needs_autograd):
            return function(*self.args, **self.kwargs)

    def copy(self) -> Example:
        """Copies each tensor separately. Given one tensor twice, torch.export would use one input for both."""
        return self.with_tensors(x.detach().clone().requires_grad_(x.requires_grad) for x in self.tensors)

    def copy_on_cpu(self) -> Example:
        return self.with_tensors(tensor.detach().to("cpu", copy=True) for tensor in self.tensors)

    def resized(self, axes: Iterable[Axis], size: int) -> Example:
        """Repeats or drops slices, so that the values stay ones that the model accepts. No axis may be empty."""
        tensors = self.tensors
        for index, dimension in axes:
            slices = torch.arange(size, device=tensors[index].device) % tensors[index].shape[dimension]
            tensors[index] = tensors[index][(slice(None),) * dimension + (slices,)].contiguous()
        return self.with_tensors(tensors)

    def perturbed(self) -> Example:
        """Adds seeded noise to the floats. On an example of zeros or ones, different formulas can give one answer."""
        generator = torch.Generator().manual_seed(0)
        return self.with_tensors(
            x + torch.rand(x.shape, generator=generator, device="cpu").to(x)
            if x.is_floating_point() or x.is_complex()
            else x
            for x in self.tensors
        )

    def with_flags_flipped(self) -> Example | None:
        """Flips every other element of each tensor that holds only bools, or only 0 and 1. None if there is none.

        A mask of ones, or ids of zeros, can hide a difference just as such floats do.
        """

        def flipped(x: torch.Tensor) -> torch.Tensor:
            is_chosen = torch.arange(x.numel(), 0, -1, device=x.device).view(x.shape) % 2 == 1
            return ((x != 0) ^ is_chosen).to(x.dtype)

        if not any(map(holds_flags, self.tensors)):
            return None
        return self.with_tensors(flipped(x) if holds_flags(x) else x for x in self.tensors)

    def __str__(self) -> str:
        return ", ".join(str(list(tensor.shape)) for tensor in self.tensors)

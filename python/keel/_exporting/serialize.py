"""torch.export.save, without what it silently loses.

It writes each weight's raw storage, which leaves out a lazy negation or conjugation, and lazy zeros. It also gives
weights that share memory a copy each, unless they have one dtype and storage and are all in the state dict or all
constants. Of two storages that start at one address, it may write only the shorter.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch.export import ExportedProgram

from keel._errors import UnsupportedError
from keel._signature import Port


class _Weight(NamedTuple):
    name: str
    device: torch.device
    addresses: range
    saved_with: object  # equal for weights that share one storage in the file


def is_plain(value: object) -> bool:
    """Whether it is an ordinary dense tensor. Keel refuses any other weight, with an error that names it."""
    if not isinstance(value, torch.Tensor):
        return False
    return type(value.data) is torch.Tensor and value.layout == torch.strided and not value.is_meta


def _needs_copy(tensor: torch.Tensor) -> bool:
    """Whether saving the raw storage would be wrong.

    It would lose a lazy negation, conjugation or zero. Also, a move to the CPU closes the gaps in a view, while the
    file would still describe them.
    """
    has_gaps = not tensor.is_contiguous() and tensor.nbytes != tensor.untyped_storage().nbytes()
    return tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor() or (has_gaps and not tensor.is_cpu)


def _in_place_of(value: torch.Tensor, plain: torch.Tensor) -> torch.Tensor:
    return torch.nn.Parameter(plain, value.requires_grad) if isinstance(value, torch.nn.Parameter) else plain


def _storable(value: Any, longest: Mapping[object, torch.UntypedStorage]) -> Any:
    """Returns the weight in a form that saves correctly. `longest` maps each `storage_identity` to a storage."""
    if not is_plain(value):
        return value
    if not _needs_copy(value):
        storage = longest[storage_identity("", value)]
        if (storage.data_ptr(), storage.nbytes()) == (
            value.untyped_storage().data_ptr(),
            value.untyped_storage().nbytes(),
        ):
            return value
        return _in_place_of(
            value, value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())
        )
    # On the CPU the strides are kept, because the graph was traced with them.
    plain = torch.empty_like(value.data)
    if value.is_cpu and 0 not in value.stride():
        plain = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cpu")
    return _in_place_of(value, plain.copy_(value.detach()))


def storage_identity(name: str, value: Any) -> object:
    """Returns a key that is equal for weights that a file can hold in one storage. It is valid while they live."""
    if not is_plain(value) or _needs_copy(value):
        return name
    return value.device, value.untyped_storage().data_ptr(), value.dtype


def _longest_storages(weights: Iterable[torch.Tensor]) -> dict[object, torch.UntypedStorage]:
    """Finds the longest storage for each `storage_identity`.

    PyTorch 2.11 cannot save one storage under two dtypes, so each further dtype gets a copy, as in later versions.
    """
    storages = [(storage_identity("", x), x.untyped_storage()) for x in weights]
    longest, seen = dict(sorted(storages, key=lambda pair: pair[1].nbytes())), set()
    for identity, storage in longest.items():
        if (place := (storage.device, storage.data_ptr())) in seen:
            longest[identity] = storage.clone()
        seen.add(place)
    return longest


def save(program: ExportedProgram, file: Path | IO[bytes], extra_files: dict[str, str] | None = None) -> None:
    """Saves the program without changing it. The caller must check the loaded file with `require_shared_state`."""
    weights: list[Any] = [*program.state_dict.values(), *program.constants.values()]
    longest = _longest_storages(x for x in weights if is_plain(x) and not _needs_copy(x))
    stored = copy.copy(program)
    stored._state_dict = {name: _storable(value, longest) for name, value in program.state_dict.items()}
    stored._constants = {name: _storable(value, longest) for name, value in program.constants.items()}
    torch.export.save(stored, file, extra_files=extra_files)


def _used_weights(program: ExportedProgram) -> Iterator[_Weight]:
    used = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    for spec in program.graph_signature.input_specs:
        name = spec.target or ""
        tensor: Any = program.state_dict.get(name, program.constants.get(name))
        if spec.arg.name not in used or not is_plain(tensor) or tensor.numel() == 0 or tensor._is_zerotensor():
            continue
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        addresses = range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())
        yield _Weight(name, tensor.device, addresses, (name in program.state_dict, storage_identity(name, tensor)))


def _are_parted(a: _Weight, b: _Weight) -> bool:
    overlap = a.addresses.start < b.addresses.stop and b.addresses.start < a.addresses.stop
    return overlap and a.device == b.device and a.saved_with != b.saved_with


def require_shared_state(programs: Iterable[ExportedProgram], state: Iterable[Port]) -> None:
    """Raises if a written weight shares memory with another weight, and the file stores the two separately."""
    weights, names = (
        [weight for program in programs for weight in _used_weights(program)],
        {port.name for port in state},
    )
    written = {weight.saved_with for weight in weights if weight.name in names}
    for changed in (weight for weight in weights if weight.saved_with in written):
        if other := next((weight for weight in weights if _are_parted(changed, weight)), None):
            raise UnsupportedError(
                f"the model writes to {changed.name!r}, which shares memory with {other.name!r} in a way that a .pt2 "
                "file cannot hold. Keep one of them, and take the other as a view of it in forward()"
            )

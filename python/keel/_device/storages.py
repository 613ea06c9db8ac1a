"""`torch.UntypedStorage` on the device.

Some of its methods call an allocator, which a device in Python cannot have, or read the storage's address, which is
invented. They are replaced here, for the device's storages alone.
"""

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch.multiprocessing import reductions

from keel import _lazy
from keel._device.session import NAME, Session, is_device
from keel._errors import UnsupportedError

_Storage: Any = torch.UntypedStorage

# This puts our handler ahead of torch's own, which refuses a device that does not call itself available.
_SERIALIZATION_PRIORITY = 15


def _replace_on_device(name: str, method: Callable[..., Any]) -> None:
    plain = getattr(_Storage, name)

    @functools.wraps(plain)
    def choose(storage: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (method if storage.device.type == NAME else plain)(storage, *args, **kwargs)

    setattr(_Storage, name, choose)


def _through_host(name: str) -> Callable[..., Any]:
    def change(storage: Any, *args: Any) -> Any:
        host = storage.cpu()
        getattr(host, name)(*args)
        return storage.copy_(host)

    return change


def _refuse_sharing(storage: Any) -> NoReturn:
    raise UnsupportedError("a tensor on the device cannot be in shared memory: another process gets a copy of it")


def _refuse_deletion(storage: Any, index: object) -> NoReturn:
    raise TypeError("a storage does not support item deletion")


def _supply_constructor(session: Session) -> None:
    plain = _Storage.__new__

    def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if not is_device(device):
            return plain(cls, *args, **kwargs)
        session.check_target(torch.device(device))
        if args and not isinstance(args[0], int):
            return torch.tensor(args[0], dtype=torch.uint8, device=device).untyped_storage()
        return session.storage(args[0] if args else 0)

    _Storage.__new__ = staticmethod(new)


def _restore(storage: Any, location: str) -> Any:
    return storage.to(device=torch.device(location)) if location.partition(":")[0] == NAME else None


def _receive(contents: bytes) -> Any:
    session = _lazy.session()
    storage = session.storage(len(contents))
    return storage.copy_(_Storage.from_buffer(contents, dtype=torch.uint8)) if contents else storage


def _raise(error: Exception) -> NoReturn:
    raise error


def _send(storage: Any) -> Any:
    """Pickles a storage for another process.

    A queue pickles on a thread of its own, where an exception would leave the receiver waiting for ever. So an error is
    sent instead, and is raised in the receiver.
    """
    if storage.device.type != NAME:
        return reductions.reduce_storage(storage)
    try:
        return _receive, (_lazy.session().bytes_of(storage).cpu().numpy().tobytes(),)
    except Exception as error:
        return _raise, (error,)


def install(session: Session) -> None:
    def resize(storage: Any, size: int) -> Any:
        if not session.can_resize_storages:
            raise UnsupportedError(
                f"PyTorch {torch.__version__} cannot resize a storage on the device. Resize a tensor"
            )
        return session.resize(storage, size)

    methods: dict[str, Callable[..., Any]] = {
        "new": lambda storage: session.storage(0),
        "resize_": resize,
        "resizable": lambda storage: session.can_resize_storages,
        "share_memory_": _refuse_sharing,
        "__delitem__": _refuse_deletion,
        "_byteswap": _through_host("_byteswap"),
        "_set_from_file": _through_host("_set_from_file"),
        "_write_file": lambda storage, *args: storage.cpu()._write_file(*args),
    }
    for name, method in methods.items():
        _replace_on_device(name, method)
    _supply_constructor(session)
    torch.serialization.register_package(_SERIALIZATION_PRIORITY, lambda storage: None, _restore)
    ForkingPickler.register(_Storage, _send)

"""`torch.keel`: what torch's device-independent code asks of a device."""

import contextlib
import struct
from types import ModuleType
from typing import Any

import torch

from keel._device.session import NAME, Session
from keel._errors import InputError

_STATE = struct.Struct("<QQ")  # the seed, and how many operators have drawn


class DeviceModule(ModuleType):
    _initialized = True

    def __init__(self, session: Session) -> None:
        super().__init__(f"torch.{NAME}")
        self._session = session
        self.manual_seed(torch.initial_seed())

    def is_available(self) -> bool:
        """False, or else DataLoader would pin memory for the device, and code that never asked would move to it."""
        return False

    def is_initialized(self) -> bool:
        return True

    def _is_in_bad_fork(self) -> bool:
        return False

    def device_count(self) -> int:
        return 1

    def current_device(self) -> int:
        return 0

    def set_device(self, device: Any) -> None:
        self._session.check_target(torch.device(NAME, device) if isinstance(device, int) else torch.device(device))

    def device(self, device: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def synchronize(self, device: Any = None) -> None:
        self._session.sync()

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    def manual_seed(self, seed: int) -> None:
        self._session.native.set_random_state(seed % 2**64, 0)

    manual_seed_all = manual_seed

    def initial_seed(self) -> int:
        return self._session.native.random_state()[0]

    def get_rng_state(self, device: Any = None) -> torch.Tensor:
        return torch.tensor(list(_STATE.pack(*self._session.native.random_state())), dtype=torch.uint8, device="cpu")

    def set_rng_state(self, new_state: torch.Tensor, device: Any = None) -> None:
        if new_state.dtype != torch.uint8 or new_state.shape != (_STATE.size,):
            raise InputError(f"a random state must come from torch.{NAME}.get_rng_state()")
        self._session.native.set_random_state(*_STATE.unpack(bytes(new_state.tolist())))

"""The tests' wrapper around XLA's CPU plugin, which times that plugin and can be made to fail."""

import ctypes
import enum
import mmap
import sysconfig
from pathlib import Path

REAL_PLUGIN = Path(sysconfig.get_path("platlib")) / "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"

Failure = enum.IntEnum("Failure", "RETURNS_ERROR ABORTS SEGFAULTS IS_KILLED EXITS HANGS DEADLOCKS", start=0)

COUNTERS = (
    "calls_until_failure failure major_version compile_milliseconds lacks_room_for_copies "
    "process_id live_objects compilations nanoseconds_in_plugin"
)


class Controls(ctypes.Structure):
    """As in tests/plugins/pjrt_controls.h."""

    _fields_ = [
        *((name, ctypes.c_int64) for name in COUNTERS.split()),
        ("platform", ctypes.c_char * 16),
        ("inner_plugin", ctypes.c_char * 4096),
    ]


def link_wrapper(build: Path, path: Path) -> tuple[str, Controls]:
    """Puts the wrapper at a new path, and gives the name of that device with its controls."""
    path.symlink_to(build.absolute() / "tests/libpjrt_wrapper.so")
    with open(f"{path}.controls", "w+b") as file:
        file.truncate(ctypes.sizeof(Controls))
        controls = Controls.from_buffer(mmap.mmap(file.fileno(), 0))
    controls.inner_plugin = bytes(REAL_PLUGIN)
    return f"pjrt:{path}", controls

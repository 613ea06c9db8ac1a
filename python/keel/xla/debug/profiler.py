"""`torch_xla.debug.profiler`'s annotations. They show in `torch.profiler`, and there is no server."""

import contextlib
from collections.abc import Iterator

from torch.profiler import record_function

from keel import xla


@contextlib.contextmanager
def Trace(name: str, **details: object) -> Iterator[None]:
    with record_function(name):
        yield


@contextlib.contextmanager
def StepTrace(name: str, **details: object) -> Iterator[None]:
    """Ends the step when the block ends."""
    with record_function(name):
        try:
            yield
        finally:
            xla.sync()


def trace_me(scope: str) -> contextlib.ContextDecorator:
    return Trace(scope)

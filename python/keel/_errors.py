"""One exception for each cause of failure."""


class Error(RuntimeError):
    """Any failure in Keel. The call that raised it changed nothing."""


class UsageError(Error):
    """A bad option, or a call that is not allowed, such as running a model with state without a runner."""


class FileError(Error):
    """A file could not be opened, read or written."""


class FormatError(Error):
    """The bytes are not a valid model."""


class UnsupportedError(Error):
    """The model is valid, but needs something that Keel lacks."""


class InputError(Error):
    """The arguments' names, structure, dtypes or shapes do not fit the model."""


class DataError(Error):
    """A value stopped the run: an index out of range, an integer division by zero, a failed assertion."""


class BadIndexError(DataError, IndexError):
    """On the lazy device, code that catches PyTorch's IndexError catches Keel's too."""


class OutOfMemoryError(Error):
    """An allocation failed, or would pass the memory limit."""


class CancelledError(Error):
    """A call ran past its model's `timeout`."""


class DeviceError(Error):
    """A device could not be opened, or failed."""


class OperatorError(Error):
    """An operator of your own failed, or gave outputs that do not fit the model. What it raised is the `__cause__`."""


_BY_STATUS: dict[int, type[Error]] = {
    1: UsageError,
    2: FileError,
    3: FormatError,
    4: UnsupportedError,
    5: InputError,
    6: DataError,
    7: OutOfMemoryError,
    9: CancelledError,
    10: DeviceError,
    12: OperatorError,
}


def from_status(status: int, message: str, cause: Exception | None = None) -> Error:
    """The exception for a keel_status."""
    error = _BY_STATUS.get(status, Error)(message if cause is None else f"{message} with {cause!r}")
    if cause is not None:
        error.__cause__ = cause
    return error

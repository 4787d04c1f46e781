"""Every error that fluid raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

__all__ = [
    "ArgumentError", "BuildError", "DeviceFaultError", "DeviceUnavailableError", "DistributedError",
    "FileError", "FluidError", "IndexRangeError", "MissingCompilerError", "OutOfMemoryError",
    "ProgramError", "TraceError",
]  # fmt: skip


class FluidError(Exception):
    """Base of every error raised on purpose."""


class ArgumentError(FluidError, ValueError):
    """An operand, argument or option has the wrong shape, type or value."""


class IndexRangeError(ArgumentError, IndexError):
    """An index or label lies outside its table."""


class ProgramError(FluidError):
    """Program text or IR is malformed."""


class TraceError(FluidError):
    """Python code did something that a trace cannot record."""


class FileError(FluidError, OSError):
    """A checkpoint or a saved program cannot be written or read, is damaged, or does not fit."""


class BuildError(FluidError):
    """Generated code could not be built, cached or loaded."""


class OutOfMemoryError(FluidError, MemoryError):
    """A program's buffers do not fit in memory."""


class MissingCompilerError(BuildError):
    """There is no C compiler, or no nvcc."""


class DistributedError(FluidError):
    """MPI is unusable, or the ranks of a job have fallen out of step. The job cannot go on."""


class DeviceUnavailableError(FluidError):
    """There is no usable GPU or driver."""


class DeviceFaultError(FluidError):
    """Work failed on the GPU. State that was on it refuses use until it is assigned again."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """What the block finds wrong with a value is reported under `subject`."""
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(f"{subject}: {error}") from None


@contextmanager
def reporting(path: str | PathLike[str]) -> Iterator[None]:
    """What the block finds wrong with a file is reported under its name."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: {error.strerror or error}") from None
    except ArgumentError as error:
        raise FileError(f"{path}: {error}") from None

"""The exceptions that mirgen raises, and the boundary at which the system's become them."""

import contextlib
from collections.abc import Iterator


class MirgenError(Exception):
    """The base of every refusal and failure."""


class SpecError(MirgenError):
    """A project's configuration, specs or templates cannot be built."""


class ArgumentError(MirgenError, ValueError):
    """A constructor or a call was refused. Nothing was launched or written."""


class CompileError(MirgenError):
    """CUDA text did not compile, or the tools to compile it are missing."""


class DeviceError(MirgenError):
    """There is no usable GPU, or the CUDA driver reported a failure."""


class FileError(MirgenError):
    """A file, such as a tuning profile, cannot be read, written or used."""


class EmulationError(MirgenError):
    """The emulator found a bug in a kernel, or met a construct that it cannot run."""


@contextlib.contextmanager
def os_errors(doing: str = "", advice: str = "") -> Iterator[None]:
    """Turn whatever the file system or the OS refuses inside the block into a `FileError`.

    It goes around a whole job, such as a command or a load, and not around each call of it.
    """
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        if not (cause := _os_cause(error)):
            raise
        raise FileError(
            f"{doing}: " * bool(doing) + cause + f". {advice}" * bool(advice)
        ) from error


def _os_cause(error: Exception) -> str:
    if isinstance(error, OSError):
        path = error.filename2 or error.filename
        return f"{path}: " * bool(path) + str(error.strerror or error)
    # Python itself reports these two. A loop is an OSError only from 3.13 on.
    if type(error) is RuntimeError and str(error).startswith("Symlink loop"):
        return (
            _os_cause(error.__context__) if isinstance(error.__context__, OSError) else str(error)
        )
    if type(error) is ValueError and "embedded null" in str(error):
        return "a path cannot hold a null character"
    return ""

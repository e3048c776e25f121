"""The exceptions that mirgen raises."""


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
    """A tuning profile or a prepared head cannot be read, written or used."""


class EmulationError(MirgenError):
    """The emulator found a bug in a kernel, or met a construct that it cannot run."""

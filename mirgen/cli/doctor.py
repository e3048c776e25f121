"""`mirgen doctor`."""

import importlib.metadata
import shutil
import tempfile
from collections.abc import Callable

import typer

from mirgen.errors import MirgenError

_PROBE = """#include <cuda_bf16.h>
extern "C" __global__ void probe(__nv_bfloat16* x) { x[0] = 1.0f; }
"""


class _Note(Exception):
    """Something is missing that not every user needs."""


def doctor() -> None:
    """Check this machine, and say how to mend each problem."""
    checks: dict[str, Callable[[], str]] = {
        "CuPy": _cupy,
        "driver": _driver,
        "NVRTC": _nvrtc,
        "headers": _headers,
        "host compiler": _host_compiler,
        "cache": _cache,
        "profile": _profile,
    }
    failed = False
    for name, check in checks.items():
        try:
            verdict, text = "ok", check()
        except _Note as note:
            verdict, text = "note", str(note)
        except MirgenError as error:
            verdict, text, failed = "PROBLEM", str(error), True
        print(f"{name:14}{verdict:9}{text}")
    if failed:
        raise typer.Exit(1)


def _cupy() -> str:
    from mirgen.runtime import cuda

    installed = sorted(set(importlib.metadata.packages_distributions().get("cupy", [])))
    if len(installed) > 1:
        raise MirgenError(
            f"{' and '.join(installed)} overwrite each other: uninstall both, then "
            f"{cuda.INSTALL_HINT}"
        )
    version: str = cuda.cupy().__version__
    if not version.startswith("14.2."):
        raise MirgenError(f"it is {version}, and mirgen is tested with 14.2: {cuda.INSTALL_HINT}")
    return " ".join([*installed, version])


def _driver() -> str:
    from mirgen.runtime import cuda

    runtime = cuda.cupy().cuda.runtime
    with cuda.driver_errors("it does not answer, so install it again"):
        number, wanted = runtime.driverGetVersion(), runtime.runtimeGetVersion() // 1000
    if not number:
        raise _Note(
            "there is none, so kernels run only on the emulator. For a GPU, install NVIDIA's"
        )
    version = f"CUDA {number // 1000}.{number % 1000 // 10}"
    if number // 1000 < wanted:
        raise MirgenError(
            f"it is for {version}, and CuPy for CUDA {wanted}: update it, or {cuda.INSTALL_HINT}"
        )
    cards = [cuda.device_info(index) for index in range(cuda.device_count())]
    if not cards:
        raise _Note(f"{version}, with no GPU in sight: check nvidia-smi and CUDA_VISIBLE_DEVICES")
    names = ", ".join(f"{card.name} ({card.arch})" for card in cards)
    if all(card.compute_capability < (8, 0) for card in cards):
        raise MirgenError(f"{names}: mirgen needs a GPU of sm_80 or later")
    return f"{version}, {names}"


def _nvrtc() -> str:
    from mirgen.runtime.jit import nvrtc

    return "{}.{}".format(*nvrtc.version())


def _headers() -> str:
    from mirgen.runtime.jit import headers, nvrtc
    from mirgen.runtime.jit.source import Source, Unit

    found = headers.find_headers(nvrtc.version())
    nvrtc.compile_afresh(Unit("a trial kernel", Source("probe.cu", _PROBE), "probe", ()), "sm_80")
    return "CUDA {}.{}, in {}".format(*found.version, found.folder)


def _host_compiler() -> str:
    from mirgen.emulator import toolchain
    from mirgen.runtime.jit import headers

    try:
        version = toolchain.compiler_version()
        headers.find_host_headers()
    except MirgenError as error:
        raise _Note(f"{error}. Only the emulator needs it") from None
    if not (shutil.which("addr2line") or shutil.which("llvm-addr2line")):
        raise _Note(f"{version}. The emulator's reports have no lines until you install binutils")
    return version


def _cache() -> str:
    from mirgen.runtime import settings
    from mirgen.runtime.jit import cache

    folder = settings.cache_dir()
    entries = len(list(folder.glob(f"*{cache.SUFFIX}")))
    if not settings.allow_compile():
        if not entries:
            raise MirgenError(f"{folder} is empty, and compiling is off: run `mirgen compile`")
        return f"{folder}, {entries} entries. Compiling is off"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise MirgenError(
            f"{folder} cannot be written ({error.strerror}): set MIRGEN_CACHE_DIR to another "
            "folder or, if it is complete, MIRGEN_ALLOW_COMPILE=0"
        ) from None
    return f"{folder}, {entries} entries"


def _profile() -> str:
    from mirgen.runtime import profile, settings

    try:
        return f"{settings.profile_path()}, {len(profile.read(settings.profile_path()))} entries"
    except MirgenError as error:
        raise MirgenError(f"{error}. Move it away, and run `mirgen tune` again") from None

"""Process-wide settings for compiling and tuning kernels."""

import os
from collections.abc import Sequence
from pathlib import Path

import attrs

from mirgen.errors import ArgumentError, os_errors
from mirgen.options import checked_options


@attrs.define
class Settings:
    """What `configure` has set."""

    cache_dir: Path | None = None
    compile_options: tuple[str, ...] = ()
    include_paths: tuple[Path, ...] = ()
    profile: Path | None = None
    allow_compile: bool | None = None


SETTINGS = Settings()


def configure(
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    compile_options: Sequence[str] | None = None,
    include_paths: Sequence[str | os.PathLike[str]] | None = None,
    profile: str | os.PathLike[str] | None = None,
    allow_compile: bool | None = None,
) -> None:
    """Change how kernels are compiled from now on. A setting left out keeps its value.

    Args:
        cache_dir: Where compiled kernels are kept. It overrides `MIRGEN_CACHE_DIR`.
        compile_options: NVRTC options added to every compile, such as `-lineinfo`.
        include_paths: Folders searched for headers that the build did not inline.
        profile: The file of `mirgen tune`'s results. It overrides `MIRGEN_PROFILE`.
        allow_compile: If False, a kernel that is not in the cache raises `CompileError`. It
            overrides `MIRGEN_ALLOW_COMPILE`.
    """
    if not isinstance(allow_compile, bool | None):
        raise ArgumentError(f"configure: allow_compile must be a bool, got {allow_compile!r}")
    if isinstance(include_paths, str | os.PathLike):
        raise ArgumentError(f"configure: include_paths must be a list, got {include_paths!r}")
    # Nothing is set until all is checked.
    new: dict[str, object] = {"allow_compile": allow_compile}
    if compile_options is not None:
        new["compile_options"] = checked_options("configure: compile_options", compile_options)
    with os_errors("configure"):
        if include_paths is not None:
            new["include_paths"] = tuple(map(_include_path, include_paths))
        for name, path in (("cache_dir", cache_dir), ("profile", profile)):
            new[name] = None if path is None else _absolute(name, path)
    for name, value in new.items():
        if value is not None:
            setattr(SETTINGS, name, value)


def _absolute(name: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ArgumentError(f"configure: {name} takes a path, got {path!r}")
    return Path(path).absolute()


def _include_path(path: object) -> Path:
    folder = Path(os.path.realpath(_absolute("include_paths", path)))
    if not folder.is_dir():
        raise ArgumentError(f"configure: the include path {folder} is not a folder")
    return folder


def allow_compile() -> bool:
    """Tell whether a kernel that is not in the cache may be compiled."""
    if SETTINGS.allow_compile is not None:
        return SETTINGS.allow_compile
    text = os.environ.get("MIRGEN_ALLOW_COMPILE") or "1"
    if text not in ("0", "1"):
        raise ArgumentError(f"MIRGEN_ALLOW_COMPILE must be 0 or 1, got {text!r}")
    return text == "1"


def cache_dir() -> Path:
    """Return the folder of the compile cache."""
    chosen = SETTINGS.cache_dir or os.environ.get("MIRGEN_CACHE_DIR")
    return Path(chosen or _user_folder("XDG_CACHE_HOME", "~/.cache"))


def profile_path() -> Path:
    """Return the user's tuning profile. It is not in the cache, which may be deleted."""
    chosen = SETTINGS.profile or os.environ.get("MIRGEN_PROFILE")
    return Path(chosen or _user_folder("XDG_CONFIG_HOME", "~/.config") / "profile.json")


def _user_folder(variable: str, default: str) -> Path:
    # Unlike Path.expanduser, this does not raise for a user who has no home.
    return Path(os.environ.get(variable) or os.path.expanduser(default)) / "mirgen"  # noqa: PTH111

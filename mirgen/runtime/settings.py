"""Process-wide settings for compiling and tuning kernels."""

import os
from collections.abc import Sequence
from pathlib import Path

import attrs

from mirgen.errors import ArgumentError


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
    for name, value in (("compile_options", compile_options), ("include_paths", include_paths)):
        if isinstance(value, str | os.PathLike):
            raise ArgumentError(f"configure: {name} must be a list, got {value!r}")
    if include_paths is not None:
        folders = tuple(Path(path).resolve() for path in include_paths)
        for folder in folders:
            if not folder.is_dir():
                raise ArgumentError(f"configure: the include path {folder} is not a folder")
        SETTINGS.include_paths = folders
    if compile_options is not None:
        SETTINGS.compile_options = tuple(compile_options)
    if cache_dir is not None:
        SETTINGS.cache_dir = Path(cache_dir).absolute()
    if profile is not None:
        SETTINGS.profile = Path(profile).absolute()
    if allow_compile is not None:
        SETTINGS.allow_compile = allow_compile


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

"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block ends well.

    A file that is there keeps its permissions and owner, and a link keeps pointing at it.
    Whatever is wrong with `path` is an `OSError`.
    """
    if "\0" in str(path):
        raise OSError(errno.EINVAL, "a path cannot hold a null character")
    target = Path(os.path.realpath(path))
    old = _existing(target)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        # What replaces a private file is private while it is written, too.
        partial.touch(0o600 if old else 0o666)
        yield partial
        if old:
            # Only root may give a file away, and some file systems have no permissions.
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError, AttributeError):
                    os.chown(partial, *owner)
            with contextlib.suppress(OSError):
                shutil.copystat(target, partial)
            with contextlib.suppress(OSError):
                os.utime(partial)
        partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _existing(target: Path) -> os.stat_result | None:
    try:
        facts = target.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(facts.st_mode):
        raise IsADirectoryError(
            errno.EISDIR, "Is a directory: name a file in that folder", str(target)
        )
    if not stat.S_ISREG(facts.st_mode):
        raise OSError(errno.EINVAL, "it is a device, a pipe or a socket", str(target))
    return facts

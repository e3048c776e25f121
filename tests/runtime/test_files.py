"""Replacing a file that is already there."""

import os
import stat

import ml_dtypes
import numpy as np
import pytest

import mirgen
from mirgen.runtime.files import replacing


@pytest.fixture
def head(emulator):
    return mirgen.ops.OutputHead(np.ones((8, 64), ml_dtypes.bfloat16), "bf16")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400], ids=oct)
def test_a_saved_head_keeps_its_file_s_mode(head, tmp_path, mode):
    head.save(path := tmp_path / "head")
    path.chmod(mode)
    (link := tmp_path / "link").symlink_to(path)
    for name in (path, link):
        head.save(name)
        assert stat.S_IMODE(path.stat().st_mode) == mode and link.is_symlink()


def test_a_private_file_s_successor_is_private_from_the_start_and_looks_new(tmp_path):
    (path := tmp_path / "file").touch(0o600)
    os.utime(path, (0, 0))
    with replacing(path) as partial:
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600
    assert path.stat().st_mtime > 0


def test_what_is_no_file_is_refused_and_left(head, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for path, cause in {
        "/": "folder",
        tmp_path / "..": "folder",
        tmp_path / "pipe": "a pipe",
        tmp_path / "loop": "symbolic links",
        tmp_path / "a\0b": "null character",
    }.items():
        with pytest.raises(mirgen.FileError, match=f"cannot write .*{cause}"):
            head.save(path)
    assert (tmp_path / "pipe").is_fifo() and len(list(tmp_path.iterdir())) == 2
